import pytest
import torch
import transformers

from mmbench import UsageError
from mmbench.media.image import read_image
from mmbench.pipelines import GenerationOptions, Inquiry, Journal, Question, ask, language_model
from picture_builders import picture

QUESTIONS = [Question("what"), Question("a much longer question", "it is"), Question("where")]


def local(folder, **options):
    return language_model(str(folder), None, GenerationOptions(max_tokens=12, precision="fp32", **options))


@pytest.fixture
def pictures(tmp_path):
    sizes = [(24, 20), (70, 30), (20, 50), (32, 32), (40, 41)]
    return [read_image(picture(tmp_path / f"{n}.png", n)).resize(size) for n, size in enumerate(sizes)]


def inquiries(pictures, steps=QUESTIONS):
    return [Inquiry(steps, lambda own=own: own, number) for number, own in enumerate(pictures)]


@pytest.mark.parametrize(("name", "tiles"), [("idefics3", False), ("idefics3", True), ("llava", False)])
def test_batched_answers_equal_one_generate_call_for_each_prompt(captioners, pictures, tmp_path, name, tiles):
    model = transformers.AutoModelForImageTextToText.from_pretrained(captioners[name])
    processor = transformers.AutoProcessor.from_pretrained(captioners[name])
    whole = {"do_image_splitting": False, "size": {"longest_edge": 32}} if name == "idefics3" and not tiles else {}
    expected = []
    for own in pictures:
        for text, opening in QUESTIONS:
            inputs = processor(text=f"<s>U<image>{text}A {opening}", images=[own], return_tensors="pt", **whole)
            new = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0, inputs["input_ids"].shape[1] :]
            expected.append((processor.decode(new, skip_special_tokens=True), bool(new[-1] != 2)))
    with Journal(tmp_path / "out") as journal:
        asked = ask(local(captioners[name], batch_size=3, tiles=tiles), inquiries(pictures), journal)
        assert [answer for inquiry in asked for answer in inquiry.answers] == expected
    assert len({text for text, _ in expected[::3]}) > 1  # the picture matters


@pytest.mark.parametrize("name", ["idefics3", "llava"])
def test_a_picture_is_encoded_once_for_all_its_questions(captioners, pictures, tmp_path, name):
    encoded = []

    def count(module, arguments, output):
        if isinstance(module, torch.nn.Conv2d):
            encoded.append(len(output))

    with torch.nn.modules.module.register_module_forward_hook(count), Journal(tmp_path / "out") as journal:
        list(ask(local(captioners[name], batch_size=3), inquiries(pictures), journal))
    assert encoded == [3, 2]


def test_answers_in_the_journal_need_neither_model_nor_picture(captioners, pictures, tmp_path, monkeypatch):
    with Journal(tmp_path / "out") as journal:
        first = [each.answers for each in ask(local(captioners["llava"]), inquiries(pictures), journal)]
    with Journal(tmp_path / "out") as journal, monkeypatch.context() as patch:
        patch.delattr("mmbench.generation.decoding.Decoder")
        again = [Inquiry(QUESTIONS, lambda: 1 / 0, number) for number in range(len(pictures))]
        assert [each.answers for each in ask(local(captioners["llava"]), again, journal)] == first
    with Journal(tmp_path / "out") as journal:
        list(ask(local(captioners["llava"]), inquiries(pictures, [*QUESTIONS[:2], Question("who")]), journal))
        assert journal.added == len(pictures)  # only the changed question
        with pytest.raises(UsageError, match="another job"), Journal(tmp_path / "out"):
            pass


def test_a_step_may_depend_on_the_answers_before_it(captioners, pictures, tmp_path):
    steps = [lambda _: None, QUESTIONS[0], lambda answers: Question(answers[1].text)]
    model = local(captioners["llava"])
    with Journal(tmp_path / "out") as journal:
        (answers,) = (each.answers for each in ask(model, inquiries(pictures[:1], steps), journal))
    assert answers[0].text == "" and [answers[2]] == model.answer(pictures[:1], [Question(answers[1].text)])


def test_a_marker_in_a_question_stays_text(captioners, pictures):
    assert local(captioners["llava"]).answer(pictures[:1], [Question("an <image> of <image>")])[0].text


@pytest.mark.parametrize("name", ["idefics3", "llava"])
def test_a_model_that_sees_also_answers_without_a_picture(captioners, name):
    model = local(captioners[name])
    assert model.answer([None, None], QUESTIONS[:2])[0] == model.answer([None], QUESTIONS[:1])[0] != ("", False)


def test_a_text_model_answers_but_cannot_see(captioners, pictures, models):
    model = local(captioners["llama"])
    assert model.answer([None, None], QUESTIONS[:2])[0] == model.answer([None], QUESTIONS[:1])[0]
    with pytest.raises(UsageError, match="cannot see"):
        model.answer(pictures[:1], QUESTIONS[:1])
    with pytest.raises(UsageError, match="Cannot load the model"):
        local(models["clip"]).answer(pictures[:1], QUESTIONS[:1])
