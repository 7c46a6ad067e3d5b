"""A model behind an OpenAI-compatible server, such as vLLM."""

import base64
import contextlib
import io
import os
import random
import re
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import requests
from PIL import Image

from mmbench.errors import MMBenchError, UsageError
from mmbench.generation.model import Answer, GenerationOptions, LanguageModel, Question, Refused

_LONGEST_SIDE = 2048
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_PASSING = (408, 409, 429, 500, 502, 503, 504)
_ABOUT_THE_PICTURE = (400, 413, 422)


class ServedModel(LanguageModel):
    def __init__(self, name: str, server: str, options: GenerationOptions) -> None:
        self._url = _endpoint(server, options.key_variable)
        self._key = os.environ.get(options.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"The key in {options.key_variable} has a line break or a character that is not ASCII.")
        self._served_as, self._options, self.workers = name, options, options.concurrency
        # vLLM serves a local model under its path.
        self.name = name.rstrip("/").rpartition("/")[2] if name.startswith(("/", ".", "~")) else name
        self._own, self._closed = threading.local(), threading.Event()

    @property
    def identity(self) -> object:
        """Without the address, so that a job goes on when its server moves."""
        return ["served", self._served_as, self._options.max_tokens]

    def answer(self, pictures: Sequence[Image.Image | None], questions: Sequence[Question]) -> list[Answer]:
        return [self._ask(picture, question) for picture, question in zip(pictures, questions, strict=True)]

    def close(self) -> None:
        self._closed.set()
        self._own, self._closed = threading.local(), threading.Event()

    def _ask(self, picture: Image.Image | None, question: Question) -> Answer:
        # The protocol has no way to begin an answer, so the opening is asked for.
        prompt = question.text + f' Begin your answer with "{question.opening}".' * bool(question.opening)
        # The picture comes first, so that the server's prefix cache encodes it once for all its prompts.
        shown = [] if picture is None else [{"type": "image_url", "image_url": {"url": self._data_url(picture)}}]
        message = {"role": "user", "content": [*shown, {"type": "text", "text": prompt}] if shown else prompt}
        limits = {"temperature": 0, "max_tokens": self._options.max_tokens}
        response = self._post({"model": self._served_as, "messages": [message], **limits})
        try:
            choice = response.json()["choices"][0]
            text = (choice["message"]["content"] or "").strip()
            if question.opening:
                text = re.sub(rf"^\W*{re.escape(question.opening)}(?!\w)", "", text, flags=re.IGNORECASE).strip()
            return Answer(text, choice.get("finish_reason") == "length")
        except ValueError, LookupError, TypeError, AttributeError:
            raise UsageError(f"{self._url} did not answer with a chat completion: {self._quoted(response)}") from None

    def _post(self, body: dict[str, Any]) -> requests.Response:
        if not hasattr(own := self._own, "session"):
            own.session = requests.Session()
            own.session.auth = self._authorise  # any `auth` also keeps requests from sending what is in ~/.netrc
        closed, tries = self._closed, self._options.retries + 1
        for attempt in range(tries):
            wait = _FIRST_WAIT * 2**attempt * random.SystemRandom().uniform(1, 1.5)
            try:
                # A redirect would take the pictures to a place that the user never named.
                response = own.session.post(self._url, json=body, timeout=self._options.timeout, allow_redirects=False)
            except requests.RequestException as error:
                timed_out = isinstance(error, requests.Timeout)
                problem = f"no answer in {self._options.timeout:g} s" if timed_out else type(error).__name__
            else:
                if response.status_code == 200:
                    return response
                problem = f"status {response.status_code}: {self._quoted(response)}"
                if response.status_code in _ABOUT_THE_PICTURE:
                    raise Refused(f"{self._url} refused the request with {problem}")
                if response.status_code not in _PASSING:
                    remedy = f"Check the address, the model's name and the key in {self._options.key_variable}."
                    raise UsageError(f"{self._url} refused the request with {problem}\n{remedy}")
                with contextlib.suppress(ValueError):
                    wait = max(wait, float(response.headers.get("Retry-After", 0)))
            if attempt + 1 == tries or closed.wait(min(wait, _LONGEST_WAIT)):
                break
        raise MMBenchError(
            f"{self._url} failed {tries} times, last with {problem}\nThe same command goes on from here."
        )

    def _authorise(self, request: Any) -> Any:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _quoted(self, response: requests.Response) -> str:
        """Some servers repeat the key in their errors."""
        return " ".join((response.text.replace(self._key, "[key]") if self._key else response.text).split())[:300]

    def _data_url(self, picture: Image.Image) -> str:
        if getattr(own := self._own, "picture", None) is not picture:
            sent, content = picture.copy(), io.BytesIO()
            sent.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            sent.save(content, "JPEG", quality=95)
            own.picture, own.url = picture, f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
        return str(own.url)


def _endpoint(server: str, key_variable: str) -> str:
    """Errors do not repeat the address, which may hold a secret."""
    try:
        parts = urlsplit(server.strip())
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("The server's address should look like http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(f"The server's address must hold no password or query. Put the key in {key_variable}.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}/chat/completions"
