// Vercel's AI SDK, over Responses (its default) and over chat completions. Run by test_node.py.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, NoObjectGeneratedError, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { BASE_URL, ANSWER, NOTICE } = process.env;
const openai = createOpenAI({ baseURL: BASE_URL, apiKey: "key" });
const prompt = "Which city?";
const Place = z.object({ city: z.string() });
const annotation = (raw) => (raw.choices?.[0] ?? raw.response ?? raw).uncertainty;

for (const api of ["responses", "chat"]) {
  for (const [name, text, finishReason, action] of [
    ["live", ANSWER, "stop", "allow"],
    ["blocked", NOTICE, "content-filter", "block"],
  ]) {
    const model = openai[api](name);

    test(`${api}, ${name}: generateText`, async () => {
      const result = await generateText({ model, prompt });
      assert.deepEqual([result.text, result.finishReason], [text, finishReason]);
      assert.equal(annotation(result.response.body).action, action);
      assert.equal(result.response.headers["x-uncertainty-action"], action);
    });

    test(`${api}, ${name}: streamText`, async () => {
      const result = streamText({ model, prompt, includeRawChunks: true });
      let note;
      for await (const part of result.fullStream) {
        if (part.type === "raw") note = annotation(part.rawValue) ?? note;
      }
      assert.deepEqual([await result.text, await result.finishReason, note.action], [text, finishReason, action]);
    });
  }

  test(`${api}: blocked JSON throws`, async () => {
    const output = Output.object({ schema: Place });
    assert.deepEqual((await generateText({ model: openai[api]("sure-json"), prompt, output })).output, { city: "Paris" });
    await assert.rejects(generateText({ model: openai[api]("blocked-json"), prompt, output }), NoObjectGeneratedError);
  });

  test(`${api}: a tool loop goes on when the text beside a call is blocked`, async () => {
    const asked = [];
    const tools = { look_up: tool({ inputSchema: Place, execute: async ({ city }) => asked.push(city) }) };
    const result = streamText({ model: openai[api]("blocked-with-call"), prompt, tools, stopWhen: stepCountIs(2) });
    assert.deepEqual([await result.text, asked], [ANSWER, ["Paris"]]);
  });

  for (const name of ["blocked", "stopped-midway"]) {
    test(`${api}, ${name}: the conversation goes on after a block`, async () => {
      const question = { role: "user", content: prompt };
      const { messages } = await streamText({ model: openai[api](name), prompt }).response;
      const next = await generateText({ model: openai[api]("sure"), messages: [question, ...messages, question] });
      assert.equal(next.text, ANSWER);
    });
  }
}

test("an error reply", async () => {
  await assert.rejects(generateText({ model: openai("refused"), prompt }), { statusCode: 422, isRetryable: false });
});
