from fs_spark.cli import main

raise SystemExit(main())
