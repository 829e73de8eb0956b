"""`argmin` of each of many f32 arrays, in files of their own or deflated in one archive, against a NumPy loop."""

import io
import zipfile
import zlib

import numpy as np
from answers import expect
from files import in_parallel

FILES_LOOP = "import sys, numpy as np\nfor path in sys.argv[1:]: print(np.load(path).argmin())"
ARCHIVE_LOOP = "import sys, numpy as np\nfor name, a in np.load(sys.argv[1]).items(): print(a.argmin())"


def normal(seed, count):
    return np.random.default_rng(seed).standard_normal(count, "f4")


def compare(bench, paths, indices, loop, repeat, least):
    ours = bench.gpucli("argmin", *paths)
    expect("the indices", [result["index"] for result in ours.results], indices)
    if peer := bench.python(loop, *paths, repeat=repeat):
        expect("the peer's indices", [int(line) for line in peer.out.split()], indices)
    bench.table.faster(ours, "NumPy loop", peer, least)


def small_files(bench):
    """2,000 files of 1 MiB."""
    files, count = bench.files.fewer(2000), bench.files.fewer(1 << 18)

    def write(folder):
        folder.mkdir()
        in_parallel(lambda number: np.save(folder / f"{number:04}.npy", normal(number, count)), range(files))

    paths = sorted(bench.files.made("small-files", 4 * files * count, write).iterdir())
    compare(bench, paths, [int(np.load(path).argmin()) for path in paths], FILES_LOOP, repeat=3, least=1)


def deflated_archive(bench):
    """16 members of 16 MiB."""
    count = (1 << 22) // bench.files.shrink
    arrays = in_parallel(lambda number: normal(number, count), range(16))
    path = bench.files.made("deflated.npz", 64 * count, lambda path: save_compressed(path, arrays))
    compare(bench, [path], [int(array.argmin()) for array in arrays], ARCHIVE_LOOP, repeat=1, least=2)


def save_compressed(path, arrays):
    """As np.savez_compressed, but it deflates the members on all cores."""

    def deflate(number):
        np.save(plain := io.BytesIO(), arrays[number])
        member, deflated = zipfile.ZipInfo(f"arr_{number}.npy"), zlib.compress(plain.getvalue(), wbits=-15)
        member.compress_type, member.CRC = zipfile.ZIP_DEFLATED, zlib.crc32(plain.getvalue())
        member.file_size, member.compress_size = len(plain.getvalue()), len(deflated)
        return member, deflated

    with zipfile.ZipFile(path, "w") as archive:
        for member, deflated in in_parallel(deflate, range(len(arrays))):
            member.header_offset = archive.fp.tell()
            archive.fp.write(member.FileHeader() + deflated)
            archive.filelist.append(member)
        archive.start_dir = archive.fp.tell()


ROWS = {"many/files": small_files, "many/npz": deflated_archive}
