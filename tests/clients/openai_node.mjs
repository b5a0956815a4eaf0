// OpenAI's Node SDK. Run by test_node.py.
import assert from "node:assert/strict";
import { test } from "node:test";
import OpenAI from "openai";
import { ContentFilterFinishReasonError } from "openai/error";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const { BASE_URL, ANSWER, NOTICE } = process.env;
const client = new OpenAI({ baseURL: BASE_URL, apiKey: "key" });
const messages = [{ role: "user", content: "Which city?" }];
const Place = z.object({ city: z.string() });
const response_format = zodResponseFormat(Place, "place");
const streamed = (body) => client.chat.completions.stream({ messages, ...body }).finalChatCompletion();

for (const [model, text, action] of [
  ["live", ANSWER, "allow"],
  ["escalated", ANSWER, "escalate"],
  ["blocked", NOTICE, "block"],
]) {
  test(`${model}: chat`, async () => {
    for (const { choices } of [await client.chat.completions.create({ model, messages }), await streamed({ model })]) {
      const [{ message, finish_reason, uncertainty }] = choices;
      assert.deepEqual([message.role, message.content, uncertainty.action], ["assistant", text, action]);
      assert.equal(finish_reason, action === "block" ? "content_filter" : "stop");
    }
  });

  test(`${model}: responses`, async () => {
    const body = { model, input: "Which city?" };
    for (const response of [await client.responses.create(body), await client.responses.stream(body).finalResponse()]) {
      assert.deepEqual([response.output_text, response.uncertainty.action], [text, action]);
      assert.equal(response.incomplete_details?.reason, action === "block" ? "content_filter" : undefined);
    }
  });
}

test("parse gives a score for each field", async () => {
  const { choices } = await client.chat.completions.parse({ model: "sure-json", messages, response_format });
  assert.deepEqual([choices[0].message.parsed, Object.keys(choices[0].uncertainty.fields)], [{ city: "Paris" }, ["/city"]]);
});

test("the helpers throw the content-filter error for blocked JSON", async () => {
  const body = { model: "blocked-json", messages, response_format };
  await assert.rejects(client.chat.completions.parse(body), ContentFilterFinishReasonError);
  await assert.rejects(streamed(body), ContentFilterFinishReasonError);
});

test("a blocked Responses parse is a refusal", async () => {
  const text = { format: zodTextFormat(Place, "place") };
  const response = await client.responses.parse({ model: "blocked-json", input: "Which city?", text });
  assert.deepEqual([response.output_parsed, response.output[0].content[0].refusal], [null, NOTICE]);
});

test("released sentences stay, and the notice follows them", async () => {
  const { choices } = await streamed({ model: "stopped-midway" });
  const response = await client.responses.stream({ model: "stopped-midway", input: "Which city?" }).finalResponse();
  assert.equal(choices[0].message.content, `${ANSWER} \n\n${NOTICE}`);
  assert.equal(response.output_text, choices[0].message.content);
});

test("choices from two models make one completion", async () => {
  const { choices } = await streamed({ model: "escalated", n: 3 });
  const seen = choices.map(({ message, uncertainty }) => [message.content, uncertainty.action]);
  assert.deepEqual(seen, [[ANSWER, "allow"], [ANSWER, "escalate"], [ANSWER, "allow"]]);
});

test("a tool loop goes on when the text beside a call is blocked", async () => {
  const asked = [];
  const look_up = { name: "look_up", parameters: {}, parse: JSON.parse, function: ({ city }) => asked.push(city) };
  const tools = [{ type: "function", function: look_up }];
  const runner = client.chat.completions.runTools({ model: "blocked-with-call", messages, tools, stream: true });
  assert.deepEqual([await runner.finalContent(), asked], [ANSWER, ["Paris"]]);
});

test("an error reply", async () => {
  await assert.rejects(client.chat.completions.create({ model: "refused", messages }), { status: 422, code: "content_filter" });
});

test("a stream that dies throws", async () => {
  await assert.rejects(streamed({ model: "broken" }), /broke off/);
  await assert.rejects(client.responses.stream({ model: "broken", input: "?" }).finalResponse(), /broke off/);
});
