"""`python -m gpuclust`"""

from gpuclust.cli import main

raise SystemExit(main())
