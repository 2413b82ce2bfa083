"""The `evhdr` command: argument parsing around the pipeline. A command imports slow modules only when it runs."""


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    from evhdr_ros.cli import bench, console, doctor, export, info, play, reconstruct

    app = console.create_app("HDR video from an event camera's recordings.")
    for command in (reconstruct.reconstruct, info.info, play.play, export.export, bench.bench, doctor.doctor):
        app.command()(command)
    console.run_app(app, "evhdr_ros")
