"""LiteLLM's real guardrail, as the manual configures it, against a server that the test starts."""

import asyncio
import json
import re

import pytest
import yaml

from ..helpers.server import run_server
from ..helpers.support import ROOT
from ..helpers.texts import CLEAN, PERSONAL


@pytest.fixture(scope="module")
def litellm():
    with pytest.MonkeyPatch.context() as patch:
        # LiteLLM would download a price list on import.
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        yield pytest.importorskip("litellm")


@pytest.fixture(scope="module")
def server(litellm, tmp_path_factory):
    config = tmp_path_factory.mktemp("gateway") / "analyzer.yaml"
    config.write_text(
        (ROOT / "configs/presidio_gateway.yaml").read_text().replace("web_lg", "web_sm")
    )
    with run_server(["piigate_cli", "serve", "--cache-size", "100"], config) as send_request:
        yield send_request


def create_guardrail(server, **changes):
    from litellm.proxy.guardrails.guardrail_initializers import initialize_presidio
    from litellm.types.guardrails import LitellmParams

    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    [entry] = yaml.safe_load(example.replace("http://127.0.0.1:3000", server.url))["guardrails"]
    guardrails = initialize_presidio(LitellmParams(**entry["litellm_params"] | changes), entry)
    return guardrails[0] if isinstance(guardrails, tuple | list) else guardrails


@pytest.mark.parametrize("is_restored", [False, True])
def test_the_guardrail_masks_and_restores(litellm, server, is_restored):
    guardrail = create_guardrail(server, output_parse_pii=is_restored)
    messages = [{"role": "user", "content": text} for text in (CLEAN[0], PERSONAL[2])]
    request = {"messages": messages, "model": "any", "metadata": {}}

    async def run_hooks():
        sent = await guardrail.async_pre_call_hook(None, None, request, "completion")
        masked = [message["content"] for message in sent["messages"]]
        echo = litellm.ModelResponse(choices=[{"message": {"content": masked[1]}}])
        reply = await guardrail.async_post_call_success_hook(sent, None, echo)
        await guardrail._close_http_session()
        return masked, reply.choices[0].message.content

    masked, reply = asyncio.run(run_hooks())
    assert masked[0] == CLEAN[0]
    assert re.fullmatch(r"My name is <PERSON\w*> and I live in <LOCATION\w*>\.", masked[1])
    assert reply == (PERSONAL[2] if is_restored else masked[1])


def run_pre_call_hook(guardrail, messages):
    """Return the messages as the model would get them."""

    async def call_hook():
        try:
            request = {"messages": messages, "model": "any", "metadata": {}}
            return await guardrail.async_pre_call_hook(None, None, request, "completion")
        finally:
            await guardrail._close_http_session()

    return asyncio.run(call_hook())["messages"]


def test_a_tool_result_is_masked_and_still_parses(server):
    result = {"name": "Robert Chen", "site": "example.org", "record": "MRX-19-4821", "ok": True}
    message = {
        "role": "tool",
        "tool_call_id": "1",
        "content": json.dumps(result, separators=(",", ":")),
    }
    [sent] = run_pre_call_hook(create_guardrail(server), [message])
    assert json.loads(re.sub(r"_\d+>", ">", sent["content"])) == {
        "name": "<PERSON>",
        "site": "<URL>",
        "record": "<ID>",
        "ok": True,
    }


def test_an_error_of_the_server_blocks_the_request_only_with_the_recipes_options(server):
    def send_with_error(**changes):
        guardrail = create_guardrail(server, presidio_language="xx", **changes)
        return run_pre_call_hook(guardrail, [{"role": "user", "content": PERSONAL[2]}])

    with pytest.raises(Exception, match="cannot verify PII"):
        send_with_error()
    with pytest.raises(Exception, match="cannot verify PII"):
        send_with_error(output_parse_pii=False, pii_entities_config={"PERSON": "MASK"})
    assert send_with_error(output_parse_pii=False)[0]["content"] == PERSONAL[2]
