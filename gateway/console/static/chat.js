// Asks the gateway as any client does, and reads the stream.

import { ApiError, send, unreachable } from "./api.js";
import { lengthOf } from "./words.js";

const REFUSALS = [400, 403, 422];

/** Yields `{text, weighed, isReasoning, note, finishReason}` for each chunk. */
export async function* ask(request, key, signal) {
  const response = await open({ ...request, stream: true }, key, signal);
  const placer = new TokenPlacer();
  for await (const chunk of documents(response, signal)) {
    if (chunk.error) throw new ApiError(502, chunk);
    const choice = chunk.choices?.[0];
    if (!choice) continue;
    const said = choice.delta ?? choice.message ?? {};
    const text = typeof said.content === "string" ? said.content : (said.refusal ?? "");
    const isReasoning = !text && Boolean(said.reasoning_content ?? said.reasoning);
    const weighed = isReasoning ? [] : placer.place(text, choice.logprobs?.content ?? []);
    yield { text, weighed, isReasoning, note: choice.uncertainty, finishReason: choice.finish_reason };
  }
}

async function open(request, key, signal) {
  const post = (body) =>
    send("v1/chat/completions", { method: "POST", body, key, signal, headers: { "x-uncertainty-detail": "tokens" } });
  try {
    return await post({ ...request, logprobs: true, top_logprobs: 5 });
  } catch (error) {
    // The gateway never takes back what a client asked for, so an upstream's refusal of logprobs comes through.
    if (error.uncertainty || !REFUSALS.includes(error.status) || !/log.?prob/i.test(error.message)) throw error;
    return post(request);
  }
}

async function* documents(response, signal) {
  if (!response.headers.get("content-type")?.includes("event-stream")) return yield await response.json();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let data = "";
  for (;;) {
    const { done, value } = await reader.read().catch((error) => {
      throw signal.aborted ? error : unreachable();
    });
    const lines = (rest + (done ? "\n\n" : value)).split(/\r?\n/);
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) data += line.slice(5);
      if (line) continue;
      if (data.trimStart().startsWith("{")) yield JSON.parse(data);
      data = "";
    }
    if (done) return;
  }
}

/** Finds where in the answer each logprobs entry lies. An entry may hold part of a character, or precede its text. */
class TokenPlacer {
  #offset = 0;
  #waiting = [];
  #decoder = new TextDecoder();

  place(text, entries) {
    const placed = [];
    let rest = text;
    const advance = (units, tokens) => {
      const start = this.#offset;
      this.#offset += lengthOf(rest.slice(0, units));
      rest = rest.slice(units);
      for (const token of tokens) placed.push({ ...token, start, end: this.#offset });
    };
    for (const entry of entries) {
      const piece = entry.bytes?.length
        ? this.#decoder.decode(new Uint8Array(entry.bytes), { stream: true })
        : entry.token;
      const at = piece ? rest.slice(0, piece.length + 16).indexOf(piece) : -1;
      if (at > 0) advance(at, this.#waiting.splice(0));
      this.#waiting.push(entry);
      if (at >= 0) advance(piece.length, this.#waiting.splice(0).slice(-4)); // a character has at most four bytes
    }
    if (rest) advance(rest.length, this.#waiting.splice(0).slice(-4));
    return placed;
  }
}
