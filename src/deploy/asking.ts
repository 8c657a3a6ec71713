// Calls a model as a client would, with no protocol between.
import { setMaxListeners } from 'node:events'
import { inOnePiece } from '../core/chunks.js'
import { errorFrom, explain, ServeError } from '../core/errors.js'
import { failureIn, type InferenceRequest } from '../core/inference.js'
import type { Callable } from '../core/servable.js'
import { asBuffer } from '../formats/text.js'
import type { Send } from '../measure/closed-loop.js'
import type { Example } from './examples.js'

export type Reply = { readonly text: string } | { readonly failure: string }

/** Rejects only if `signal` aborts. */
export function ask(
  model: Callable,
  request: InferenceRequest,
  signal: AbortSignal,
): Promise<Reply> {
  setMaxListeners(0, signal)
  return new Promise((resolve, reject) => {
    signal.throwIfAborted()
    const stop = (): void => {
      reject(signal.reason)
      cancel()
    }
    signal.addEventListener('abort', stop)
    const cancel = model.infer(
      request,
      inOnePiece((ending) => {
        signal.removeEventListener('abort', stop)
        const failure = ending.kind === 'failed' ? ending.failure : failureIn(ending.payload)
        const data = ending.kind === 'done' ? ending.payload.data : ''
        const text = typeof data === 'string' ? data : asBuffer(data).toString()
        const reply = failure === undefined ? { text } : { failure: explain(errorFrom(failure)) }
        // A refusal comes at once, and a loop of them would keep the event loop from turning.
        if (failure === undefined) resolve(reply)
        else setImmediate(resolve, reply)
      }),
    )
  })
}

async function requestOf({ origin, contentType, read }: Example): Promise<InferenceRequest> {
  const id = `deployment-${origin.replace(/[^!-~]/g, '_')}`
  return { id, headers: { 'content-type': contentType }, body: await read() }
}

/** The answer as text. A failure is thrown, with `who` and the example's place. */
export async function answerTo(
  model: Callable,
  example: Example,
  who: string,
  signal: AbortSignal,
): Promise<string> {
  const reply = await ask(model, await requestOf(example), signal)
  if ('text' in reply) return reply.text
  throw new ServeError('HANDLER_FAILED', `${who} failed on ${example.origin}`, reply.failure)
}

/** Sends the examples in turn. They are read first, so that the disk is not timed. */
export async function sender(
  model: Callable,
  examples: readonly Example[],
  signal: AbortSignal,
): Promise<Send> {
  const requests: InferenceRequest[] = []
  for (const example of examples) requests.push(await requestOf(example))
  return async (index) => {
    const reply = await ask(model, requests[index % requests.length] as InferenceRequest, signal)
    return 'failure' in reply
      ? `${examples[index % requests.length]?.origin}: ${reply.failure}`
      : undefined
  }
}

export function parsedOrText(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return text
  }
}
