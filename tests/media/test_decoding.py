import random

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import builders
from mmbench.media.audio import read_sound
from mmbench.media.image import read_image
from mmbench.media.probe import probe_files
from mmbench.media.sampling import Sampling, segment_indices
from mmbench.media.sources import MediaError, media_stem
from mmbench.media.video import read_frames


def write_video(path, codec, count, options=None, container_options=None, rotation=None):
    rng = np.random.default_rng(0)
    ground = rng.integers(0, 256, (8, 40, 3), dtype=np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.codec_context.width, stream.codec_context.height = 48, 32
        if rotation:
            stream.set_display_rotation(rotation)
        for index in range(count):
            picture = np.ascontiguousarray(ground[:, index : index + 48])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode(None))
    return path


def every_frame(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def assert_chosen_frames_are_exact(path, frames):
    plain = every_frame(path)
    chosen = read_frames(path, lambda times: Sampling(frames=frames).frame_indices(times, None))
    for picture, index in zip(chosen, segment_indices(len(plain), frames), strict=True):
        assert np.array_equal(picture, plain[index]), f"{path.name}, frame {index}"


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("b_frames.mp4", "libx264", {"g": "12", "bf": "3"}),
        ("open_gop.mp4", "libx264", {"x264-params": "open-gop=1:keyint=10:bframes=3:b-adapt=0"}),
        ("one_gop.mkv", "libx264", {"g": "250"}),
        ("clip.webm", "libvpx-vp9", {"g": "16"}),
        ("clip.avi", "mpeg4", {"g": "12", "bf": "2"}),
        ("clip.mpg", "mpeg2video", {"g": "12", "bf": "2"}),
    ],
)
def test_seeking_finds_the_frames_that_decoding_everything_does(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, codec, 61, options)
    for frames in (1, 2, 8, 61, 70):
        assert_chosen_frames_are_exact(path, frames)


@pytest.mark.realdata
def test_seeking_is_exact_on_real_clips(shared):
    folders = [shared / "data" / name / "videos" for name in ("msrvtt_audio", "audiocaps", "msrvtt")]
    paths = [path for folder in folders for path in sorted(folder.iterdir())[:25]]
    assert len(paths) > 50
    for path in paths:
        assert_chosen_frames_are_exact(path, 4)


def test_frame_rules_by_hand():
    assert segment_indices(10, 4) == [1, 4, 6, 8]  # runs of 3, 3, 2, 2
    assert segment_indices(2, 4) == [0, 1, 1, 1]
    times = [index / 2 for index in range(20)]
    assert Sampling(frames=12, frame_rule="per-second").frame_indices(times, None) == list(range(0, 20, 2))
    assert Sampling(frames=3, frame_rule="per-second").frame_indices(times, None) == [0, 8, 18]
    assert Sampling(frames=2, max_seconds=3).frame_indices(times, None) == [1, 4]


@given(st.integers(1, 200), st.integers(1, 40))
def test_random_frames_stay_in_their_runs(extra, count):
    runs = np.array_split(np.arange(count + extra), count)
    chosen = segment_indices(count + extra, count, random.Random(extra))
    assert all(index in run for index, run in zip(chosen, runs, strict=True))


def test_a_rotated_video_is_turned_upright(tmp_path):
    path = write_video(tmp_path / "phone.mp4", "libx264", 3, rotation=90)
    assert np.array_equal(read_frames(path, lambda times: [0])[0], np.rot90(every_frame(path)[0]))


def test_sound_is_mixed_down_and_resampled(tmp_path):
    left = builders.tone(440, 1, 44_100)
    sound = read_sound(builders.wav(tmp_path / "a.wav", np.stack([left, 0 * left], axis=1), 44_100), 16_000)
    assert len(sound) == 16_000
    np.testing.assert_allclose(sound[100:-100], builders.tone(440, 1)[100:-100] / 2, atol=2e-3)
    assert len(read_sound(tmp_path / "a.wav", 16_000, max_seconds=0.25)) == 4000


def test_no_sound_is_not_the_same_as_broken(tmp_path):
    mute, loud = builders.clip(tmp_path / "mute.mp4", sound=False), builders.clip(tmp_path / "loud.mp4")
    (broken := tmp_path / "broken.mp4").write_bytes(b"not a video")
    probes = probe_files("audio", [mute, loud, broken])
    assert (probes[mute], probes[loud]) == ({"has_sound": False}, {"has_sound": True})
    assert "fault" in probes[broken]


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", "libx264", 100, {"g": "5"}, {"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(MediaError, match=r"a\.mp4.*cut short"):
        read_frames(path, lambda times: [0])


def test_a_playlist_does_not_make_us_read_another_file(tmp_path):
    builders.clip(tmp_path / "other.mp4")
    (path := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(MediaError):
        read_frames(path, lambda times: [0])


def test_depth_keeps_its_range_in_every_format(tmp_path):
    depth = np.array([[1000, 2000], [3000, 6100]], dtype=np.uint16)
    Image.fromarray(depth).save(tmp_path / "d.png")
    Image.fromarray(depth.astype(np.float32) / 1000).save(tmp_path / "d.tiff")
    np.save(tmp_path / "d.npy", depth[..., None] / 1000)
    for name in ("d.png", "d.tiff", "d.npy"):
        assert np.asarray(read_image(tmp_path / name))[..., 1].tolist() == [[0, 50], [100, 255]]


def test_pictures_are_upright_and_opaque(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("CMYK", (6, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 6)
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "b.png")
    assert read_image(tmp_path / "b.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
def test_a_probe_sees_the_size_and_the_damage_that_decoding_does(ending, tmp_path):
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(65, 70, 3), dtype=np.uint8))
    for orientation in range(9):
        (exif := Image.Exif())[0x0112] = orientation
        picture.save(path := tmp_path / f"{orientation}.{ending}", exif=exif, progressive=orientation % 2)
        assert probe_files("image", [path]) == {path: {"size": list(read_image(path).size)}}
        path.write_bytes(path.read_bytes()[: path.stat().st_size * (1 + orientation) // 10])
        with pytest.raises(MediaError) as caught:
            read_image(path)
        assert probe_files("image", [path]) == {path: {"fault": caught.value.reason}}


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], dtype=object))
    with pytest.raises(MediaError, match="allow_pickle"):
        read_image(tmp_path / "a.npy")


def test_only_media_endings_are_cut_from_ids():
    assert media_stem("GOD8Bt5LfDE_100.000_110.000") == "GOD8Bt5LfDE_100.000_110.000"
    assert media_stem("a_1.5.AVI.mp4") == "a_1.5"


def test_tags_in_another_encoding_do_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mp4", "libx264", 3)
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler").replace(b"Lavf", b"L\xe4vf"))
    assert read_frames(path, lambda times: [0])[0].size == (48, 32)


def test_a_clip_of_one_frame_and_one_of_variable_rate(tmp_path):
    assert_chosen_frames_are_exact(write_video(tmp_path / "still.mp4", "libx264", 1), 4)
    with av.open(str(path := tmp_path / "phone.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10)
        stream.codec_context.width = stream.codec_context.height = 32
        for tenth in (0, 1, 2, 3, 10, 11, 20, 34):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 7 * tenth, np.uint8), format="rgb24")
            frame.pts = tenth
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert_chosen_frames_are_exact(path, 3)
    each_second = read_frames(path, lambda times: Sampling(frame_rule="per-second").frame_indices(times, None))
    assert [round(picture.getpixel((0, 0))[0] / 7) for picture in each_second] == [0, 10, 20, 34]


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (11_025, 3), (96_000, 6), (48_000, 8), (44_100, 16)])
def test_any_rate_and_number_of_channels_give_the_same_sound(tmp_path, rate, channels):
    path = builders.wav(tmp_path / "a.wav", builders.tone(440, 1, rate)[:, None].repeat(channels, axis=1), rate)
    np.testing.assert_allclose(read_sound(path, 16_000)[200:15_800], builders.tone(440, 1)[200:15_800], atol=3e-3)


def test_a_picture_past_the_limit_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 20000 20000 255 ")
    with pytest.raises(MediaError, match="exceeds limit"):
        read_image(tmp_path / "a.ppm")


def test_a_clip_past_the_limit_is_refused_by_its_header(tmp_path):
    with pytest.raises(MediaError, match="lasts 25 hours"):
        read_sound(builders.wav(tmp_path / "a.wav", np.zeros(25 * 3600), rate=1), 16_000)
