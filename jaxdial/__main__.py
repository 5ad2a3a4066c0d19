from jaxdial.cli import main

raise SystemExit(main())
