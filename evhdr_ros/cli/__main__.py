from evhdr_ros.cli import main

main()
