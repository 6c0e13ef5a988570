from recbole_fair.cli.main import main

raise SystemExit(main())
