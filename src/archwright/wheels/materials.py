"""The files that go into a wheel or an image, each named by a package URL and a hash."""

from dataclasses import dataclass

from packageurl import PackageURL

from archwright.store.pins import Pin


@dataclass(frozen=True)
class Material:
    purl: PackageURL
    sha256: str | None = None

    @classmethod
    def of_pin(cls, pin: Pin) -> "Material":
        if not pin.subdir:
            return cls.of_wheel(pin.name, pin.version, pin.file, pin.sha256)
        kind = "conda" if pin.file.endswith(".conda") else "tar.bz2"
        qualifiers = {
            "build": pin.file.removesuffix(f".{kind}").rpartition("-")[2],
            "channel": "conda-forge",
            "subdir": pin.subdir,
            "type": kind,
        }
        return cls(PackageURL("conda", None, pin.name, pin.version, qualifiers), pin.sha256)

    @classmethod
    def of_wheel(cls, name: str, version: str, file: str, sha256: str) -> "Material":
        return cls(PackageURL("pypi", None, name, version, {"file_name": file}), sha256)

    @classmethod
    def of_image(cls, name: str, digest: str) -> "Material":
        return cls(PackageURL("oci", None, name, digest), digest.removeprefix("sha256:"))
