"""A pod's volumes, as folders."""

import shutil
import tempfile
from pathlib import Path

from tests.services.kubelet.references import Missing, read_data, read_value


class Volume:
    def __init__(self, pod, spec):
        self._pod, self.name, self._files = pod, spec["name"], None
        ((self._kind, self._source),) = (item for item in spec.items() if item[0] != "name")
        self.is_writable = self._kind in ("emptyDir", "persistentVolumeClaim", "ephemeral")
        self.is_writable &= not self._source.get("readOnly")
        self.folder, self._token = pod.folder / "volumes" / self.name, None

    def sync(self):
        pod = self._pod
        if self._kind in ("persistentVolumeClaim", "ephemeral"):
            claim = self._source.get("claimName", f"{pod.name}-{self.name}")
            self.folder = pod.kubelet.claim_folder(pod.namespace, claim)
        elif self._kind == "emptyDir":
            self.folder.mkdir(parents=True, exist_ok=True)
        elif (files := self._read(self._kind, self._source)) != self._files:
            self._files = files
            if pod.runs:
                _replace_files(self.folder, files)

    def _read(self, kind, source):
        if kind == "projected":
            parts = [self._read(*item) for part in source["sources"] for item in part.items()]
            return {path: data for part in parts for path, data in part.items()}
        if kind == "downwardAPI":
            return {item["path"]: read_value(self._pod, item).encode() for item in source["items"]}
        if kind == "serviceAccountToken":
            if self._token is None and self._pod.runs:
                account = self._pod.manifest["spec"]["serviceAccountName"]
                self._token = self._pod.kubelet.cluster.token_for(self._pod.namespace, account).encode()
            return {source["path"]: self._token}
        if kind not in ("secret", "configMap"):
            raise NotImplementedError(f"a volume of the kind {kind}")
        data = read_data(self._pod, kind, source)
        paths = {item["path"]: item["key"] for item in source.get("items", [])} or {key: key for key in data}
        if (absent := set(paths.values()) - data.keys()) and not source.get("optional"):
            raise Missing(f"references non-existent {kind.removesuffix('Map')} key: {min(absent)}")
        return {path: data[key] for path, key in paths.items() if key in data}


def _replace_files(folder, files):
    """All at once, as the kubelet does it: each name is a link through `..data`, and that link moves."""
    folder.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for path, data in files.items():
        (version / path).parent.mkdir(parents=True, exist_ok=True)
        (version / path).write_bytes(data)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    names, present = ({entry.name for entry in place.iterdir()} for place in (version, folder))
    for name in names - present:
        (folder / name).symlink_to(f"..data/{name}")
    for name in present - names - {"..data", version.name}:
        (Path.unlink if (folder / name).is_symlink() else shutil.rmtree)(folder / name)
