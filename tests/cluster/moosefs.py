"""A network file system that needs no kernel module. It keeps a dead client's locks for a day."""

from pathlib import Path

from hosts import NODES, on, output, start, succeeds, wait_for


class MooseFS:
    """Its servers run on head. Each host mounts it at `path`, with a cache of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.path = folder / "mount"
        for name in ("mount", "master", "chunkserver", "disk"):
            (folder / name).mkdir()
        (folder / "master/metadata.mfs").write_text("MFSM NEW")
        (folder / "exports").write_text("* / rw,alldirs,maproot=0\n")
        (folder / "disks").write_text(f"{folder}/disk\n")
        self._serve("master", EXPORTS_FILENAME=f"{folder}/exports")
        wait_for("the file server", lambda: succeeds("bash", "-c", ": </dev/tcp/head/9420"))
        self._serve("chunkserver", MASTER_HOST="head", HDD_CONF_FILENAME=f"{folder}/disks")
        for host in ("head", *NODES):
            self._mount(host)

    def remount(self, node: str) -> None:
        """For a node that has just booted, and so has a copy of head's mounts."""
        output(*on(node, "umount", "--lazy", self.path))
        self._mount(node)

    def _mount(self, host: str) -> None:
        log = self._folder / f"{host}.log"
        start(host, log, "mfsmount", self.path, "-f", "-H", "head", "-o", "mfsnice=0")
        wait_for(f"the mount on {host}", lambda: succeeds(*on(host, "mountpoint", self.path)))

    def _serve(self, role: str, **settings: str) -> None:
        settings |= {"WORKING_USER": "root", "WORKING_GROUP": "root", "NICE_LEVEL": "0"}
        settings["DATA_PATH"] = str(self._folder / role)
        file = self._folder / f"{role}.cfg"
        file.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        start("head", self._folder / f"{role}.log", f"mfs{role}", "-f", "-c", file)
