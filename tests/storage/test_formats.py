"""Every kind of file that labs save, with what it says of itself."""

import re
import struct

import av
import cv2
import h5py
import nd2
import nptdms
import numpy as np
import pytest
import tifffile
import zarr

from rtcontrol import InputError, open_video

STACK = np.random.default_rng(0).integers(0, 4096, (6, 20, 30), np.uint16)
HYPER = np.random.default_rng(1).integers(0, 4096, (6, 3, 2, 20, 30), np.uint16)  # time, plane, channel


def tdms(path, stack=STACK, **properties):
    said = {"dimx": "30", "dimy": "20", "dimz": "6", "exposure": "0,01", "kinetic_cycle": "0,04"} | properties
    with nptdms.TdmsWriter(path) as file:
        file.write_segment([nptdms.RootObject(said)])
        for part in np.array_split(stack.ravel(), 4):
            file.write_segment([nptdms.ChannelObject("Image", "Image", part)])


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["times"], file["dark"] = np.arange(6), STACK[0]
        file.create_dataset("run/images", data=STACK.astype(">u2"), chunks=(4, 20, 30), compression="gzip")
        file["run/images"].attrs.update(element_size_um=[1, 0.2, 0.2], fps=25)


def labelled_hdf5(path, data, labels):
    with h5py.File(path, "w") as file:
        for axis, label in zip(file.create_dataset("images", data=data).dims, labels, strict=True):
            axis.label = label


def ome_zarr(path, data=STACK, letters="tyx"):
    units = {"t": ("millisecond", 40), "c": (None, 1)}
    axes = [{"name": each, "unit": units.get(each, ("nanometer",))[0]} for each in letters]
    scale = {"type": "scale", "scale": [units.get(each, (0, 200))[1] for each in letters]}
    ome = {"multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}]}
    ome["omero"] = {"channels": [{"label": "GFP"}, {"label": "RFP"}]}
    zarr.create_group(path, attributes={"ome": ome}).create_array("0", shape=data.shape, dtype=data.dtype)[:] = data


def ome_tiff(path, data=STACK, axes="TYX", **more):
    said = {"PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm", "TimeIncrement": 40, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(path, data, ome=True, photometric="minisblack", metadata={"axes": axes} | said | more)


def imagej(path, data=STACK, axes="TYX", **options):
    said = {"axes": axes, "unit": "micron", "finterval": 0.04, "fps": 7}
    tifffile.imwrite(path, data, imagej=True, resolution=(5, 5), metadata=said, **options)


@pytest.mark.parametrize(
    ("name", "save", "fps", "pixel_size_um"),
    [
        ("a.tdms", tdms, 25, None),
        ("a.h5", hdf5, 25, 0.2),
        ("a.zarr", ome_zarr, 25, 0.2),
        ("plain.zarr", lambda path: zarr.save_array(path, STACK), None, None),
        ("a.ome.tif", ome_tiff, 25, 0.2),
        ("a.tif", imagej, 25, 0.2),
        ("print.tif", lambda path: tifffile.imwrite(path, STACK, resolution=(300, 300)), None, None),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(STACK)), None, None),
        ("rgb.npy", lambda path: np.save(path, np.repeat(STACK[..., None], 3, axis=3)), None, None),
    ],
)
def test_it_reads_exactly_from_any_frame_under_an_accented_path(tmp_path, name, save, fps, pixel_size_um):
    (path := tmp_path / "Messung Ü 日本" / name).parent.mkdir()
    save(path)
    video = open_video(path)
    np.testing.assert_array_equal(list(video), STACK)
    np.testing.assert_array_equal(list(video.frames(5)), STACK[5:])
    assert (video.count, video.fps, video.pixel_size_um) == pytest.approx((6, fps, pixel_size_um))
    if path.is_file():
        path.write_bytes(path.read_bytes()[:-3000])
        with pytest.raises(InputError, match=re.escape(name)):
            open_video(path)


@pytest.mark.parametrize(
    ("name", "save", "channel"),
    [
        ("a.ome.tif", lambda path: ome_tiff(path, HYPER, "TZCYX", Channel={"Name": ["GFP", "RFP"]}), "RFP"),
        ("a.tif", lambda path: imagej(path, HYPER, "TZCYX"), 1),
        ("large.tif", lambda path: imagej(path, HYPER, "TZCYX", truncate=True), "1"),
        ("a.zarr", lambda path: ome_zarr(path, HYPER.swapaxes(1, 2), "tczyx"), "RFP"),
        ("a.npy", lambda path: np.save(path, HYPER.swapaxes(1, 2)), 1),
        (
            "planar.tif",
            lambda path: tifffile.imwrite(
                path, HYPER.swapaxes(1, 2), photometric="rgb", planarconfig="separate", metadata={"axes": "TCZYX"}
            ),
            1,
        ),
        ("a.h5", lambda path: labelled_hdf5(path, HYPER.transpose(4, 3, 0, 1, 2), "xytzc"), 1),
    ],
)
def test_channels_and_planes_are_named_and_asked_for(tmp_path, name, save, channel):
    save(path := tmp_path / name)
    with pytest.raises(InputError, match=r"(?=.*3 planes \(0 to 2\))(?=.*2 channels).*Choose with") as question:
        open_video(path)
    assert channel != "RFP" or "0 'GFP', 1 'RFP'" in str(question.value)
    np.testing.assert_array_equal(list(open_video(path, channel=channel, plane=2)), HYPER[:, 2, 1])
    for choice, cause in (({"channel": 2, "plane": 0}, "no channel 2"), ({"position": 1}, "no position 1")):
        with pytest.raises(InputError, match=cause):
            open_video(path, **choice)


def test_positions_and_datasets_are_asked_for(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file, h5py.File(tmp_path / "a.h5", "w") as container:
        for name, stack in (("left", STACK), ("right", HYPER[:4, 0, 0])):
            file.write(stack, photometric="minisblack", metadata={"axes": "TYX", "Name": name})
            container[name] = stack
    for name, kind in (("a.ome.tif", "position"), ("a.h5", "dataset")):
        with pytest.raises(InputError, match=rf"2 {kind}s \(0 'left', 1 'right'\)"):
            open_video(tmp_path / name)
        np.testing.assert_array_equal(list(open_video(tmp_path / name, **{kind: "right"})), HYPER[:4, 0, 0])


@pytest.mark.parametrize(
    "form",
    [
        "img_channel{c:03}_position000_time{t:09}_z000.tif",
        "img_{t:09}_{c}_000.tif",
        "cell_t{t}c{c}.png",
        "run_c0_t{t}_ch{c}.png",
    ],
)
def test_a_folders_channels_are_not_mixed_and_its_strays_are_left_out(tmp_path, form):
    for t, c in np.ndindex(6, 2):
        cv2.imwrite(tmp_path / form.format(t=t, c=c), HYPER[t, 0, c])
    cv2.imwrite(tmp_path / f"AVG_projection{form[-4:]}", STACK[0])
    with pytest.raises(InputError, match="2 channels"):
        open_video(tmp_path)
    np.testing.assert_array_equal(list(open_video(tmp_path, channel=1)), HYPER[:, 0, 1])


def test_an_ome_stack_over_several_files_is_whole_or_refused(tmp_path):
    parts = "".join(
        f'<TiffData FirstT="{3 * n}" IFD="0" PlaneCount="3"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in (0, 1)
    )
    sizes = 'SizeX="30" SizeY="20" SizeZ="1" SizeC="1" SizeT="6" Type="uint16" DimensionOrder="XYZCT"'
    for n in (0, 1):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image><Pixels {sizes}>{parts}</Pixels></Image></OME>'
        tifffile.imwrite(
            tmp_path / f"{n}.ome.tif",
            STACK[3 * n : 3 * n + 3],
            photometric="minisblack",
            description=xml,
            metadata=None,
        )
    for path in (tmp_path, tmp_path / "1.ome.tif"):
        np.testing.assert_array_equal(list(open_video(path)), STACK)
    (tmp_path / "1.ome.tif").unlink()
    for path in (tmp_path, tmp_path / "0.ome.tif"):
        with pytest.raises(InputError, match=r"(?i)missing"):
            open_video(path)


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.bmp", "a.tdms"])
def test_a_frame_past_the_limit_is_refused_from_its_header(tmp_path, name):
    path, header = tmp_path / name, struct.pack("<2sIIIIiiHH", b"BM", 0, 0, 54, 40, 9000, 9000, 1, 24)
    {
        "a.tif": lambda: tifffile.imwrite(path, shape=(9000, 9000), dtype="u1"),
        "a.npy": lambda: np.lib.format.open_memmap(path, "w+", "u1", (9000, 9000)),
        "a.bmp": lambda: path.write_bytes(header.ljust(54, b"\0")),
        "a.tdms": lambda: tdms(path, dimx="9000", dimy="9000"),
    }[name]()
    with pytest.raises(InputError, match="9000×9000 px, and the limit is 8192"):
        open_video(path).first()


def test_the_public_samples_have_their_shapes_and_values(data):
    folder = data / "formats"
    stack = folder / "181003_multi_pos_time_course_1_MMStack.ome.tif"
    with av.open(folder / "bulk-water.mov") as film:
        water = [frame.to_ndarray(format="gray") for frame in film.decode(video=0)]
    with tifffile.TiffFile(stack) as file:
        second_position = [page.asarray() for page in file.pages[1::2]]
    ndtiff = tifffile.imread(next((folder / "ndtiff").glob("*.tif")))
    cases = [
        ("stuck.tif", {}, (5, 512, 512), tifffile.imread(folder / "stuck.tif"), None),
        ("P1_T0.tif", {}, (1, 256, 256), [tifffile.imread(folder / "P1_T0.tif")], 5.2304),
        (stack.name, {"position": "Pos1"}, (10, 256, 256), second_position, 5.2304),
        ("ndtiff", {}, (10, 64, 64), ndtiff, 1),
        ("cluster.nd2", {"plane": 4, "channel": 1}, (3, 31, 38), nd2.imread(folder / "cluster.nd2")[:, 4, 1], 0.1678),
        ("image-03.zarr", {"plane": "all"}, (2, 100, 100), zarr.open_array(folder / "image-03.zarr/0", mode="r")[:], 1),
        ("bulk-water.mov", {}, (480, 424, 640), water, None),
    ]
    assert {case[0] for case in cases} == {path.name for path in folder.iterdir()}
    for name, choice, shape, expected, pixel_size_um in cases:
        video = open_video(folder / name, **choice)
        assert (video.count, *video.first().shape) == shape
        assert video.pixel_size_um == (pixel_size_um and pytest.approx(pixel_size_um, rel=1e-3))
        assert np.array_equal(list(video), expected)
        assert np.array_equal(next(video.frames(2 * shape[0] // 3)), expected[2 * shape[0] // 3])
    assert open_video(stack, position=0).fps == pytest.approx(0.2, rel=0.1)
    with pytest.raises(InputError, match=re.escape("10 planes (0 to 9) and 2 channels (0 '5-FAM/pH 9.0', 1 'FM")):
        open_video(folder / "cluster.nd2")


@pytest.mark.parametrize(
    ("names", "choice", "order"),
    [
        (["a_0_DAPI", "a_0_GFP", "a_1_DAPI", "a_1_GFP"], {"channel": "GFP"}, [1, 3]),
        (["a_w1_t1", "a_w2_t1", "a_w1_t2", "a_w2_t2"], {"channel": 1}, [0, 2]),
        (["t_0", "t_0.05", "t_0.1", "t_0.15"], {}, [0, 1, 2, 3]),
        (["f_1", "f_2", "f_3", "f", "f_2 (1)"], {}, [0, 1, 2]),
        (["c0_z0", "c0_z1", "c1_z0", "c1_z1"], {"channel": 1, "plane": "all"}, [2, 3]),
        (["one", "two"], {}, [0, 1]),
    ],
)
def test_a_folder_is_read_as_its_names_mean(tmp_path, names, choice, order):
    for name, frame in zip(names, STACK, strict=False):
        cv2.imwrite(tmp_path / f"{name}.png", frame)
    np.testing.assert_array_equal(list(open_video(tmp_path, **choice)), STACK[order])
    if choice:
        with pytest.raises(InputError, match="Choose with"):
            open_video(tmp_path)


def test_a_folder_of_z_stacks_is_asked_about_and_a_gap_is_warned_of(tmp_path, caplog):
    for time in (0, 1, 2, 5):
        imagej(tmp_path / f"t{time}.tif", HYPER[time, :, 0], "ZYX")
    with pytest.raises(InputError, match="--plane"):
        open_video(tmp_path)
    np.testing.assert_array_equal(list(open_video(tmp_path, plane=1)), HYPER[[0, 1, 2, 5], 1, 0])
    assert "lacks 2" in caplog.text


def test_chunks_of_any_size_are_counted_and_sought_in(tmp_path):
    stack = HYPER.reshape(-1, 20, 30)[:12]
    for chunk in np.split(stack, [5, 8]):
        planar = {"photometric": "rgb", "planarconfig": "separate"} if len(chunk) < 5 else {}
        tifffile.imwrite(tmp_path / "a.tif", chunk, append=True, **planar)
    assert open_video(tmp_path / "a.tif").count == 12
    np.testing.assert_array_equal(list(open_video(tmp_path / "a.tif").frames(6)), stack[6:])
