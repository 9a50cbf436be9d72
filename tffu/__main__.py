from tffu.cli import main

raise SystemExit(main())
