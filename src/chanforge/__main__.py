"""`python -m chanforge`, as torchrun starts it."""

from chanforge.cli.main import main

raise SystemExit(main())
