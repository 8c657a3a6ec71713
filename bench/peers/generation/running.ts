import { mkdtemp } from 'node:fs/promises'
import { join } from 'node:path'
import { median } from '../../report.js'
import { freePort } from '../ports.js'
import { ProcessTree } from '../process-tree.js'
import { untilDone } from '../server.js'
import type { TextServer } from './servers.js'

export interface Completion {
  readonly choices: readonly { readonly text: string }[]
  readonly usage: { readonly prompt_tokens?: number; readonly completion_tokens: number }
}

export interface Running {
  readonly name: string
  readonly tree: ProcessTree
  complete(prompt: string, tokens: number, more?: object): Promise<Completion>
  /** The usual time between the pieces of a stream, once all its prompts have been read. */
  stepSeconds(prompts: readonly string[], more: object): Promise<number>
}

export async function start(server: TextServer, models: string, scratch: string): Promise<Running> {
  const [folder, port] = [await mkdtemp(join(scratch, 's')), await freePort()]
  const launch = await server.prepare({ models, folder, port })
  const tree = new ProcessTree(launch, folder)
  async function post(prompt: unknown, tokens: number, more?: object): Promise<Response> {
    const body = { prompt, max_tokens: tokens, temperature: 0, ...server.extras, ...more }
    const result = await fetch(`http://127.0.0.1:${port}${launch.path}`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', connection: 'close' },
      body: JSON.stringify(body),
    })
    if (!result.ok) throw new Error(`${server.name} answered ${await result.text()}`)
    return result
  }
  const complete: Running['complete'] = async (...order) =>
    (await (await post(...order)).json()) as Completion
  async function stepSeconds(prompts: readonly string[], more: object): Promise<number> {
    const times: number[] = []
    // Long enough that the first reply is still going when the last prompt has been read.
    const { body } = await post(prompts, 200, { ...more, stream: true })
    for await (const piece of body ?? []) {
      if (!Buffer.from(piece).includes(`"index":${prompts.length - 1},`)) continue
      if (times.push(performance.now() / 1000) === 24) break
    }
    return median(times.slice(1).map((time, at) => time - (times[at] ?? 0)))
  }
  try {
    await untilDone(tree, async () => void (await complete('Hello', 4)))
  } catch (error) {
    console.error(tree.logTail())
    throw error
  }
  return { name: server.name, tree, complete, stepSeconds }
}

const story = [
  'The lighthouse keeper climbed the stairs each night and counted the ships.',
  'Her brother grew beans behind the harbour and sold them on market days.',
  'One winter a storm closed the road, and the village shared what it had.',
].flatMap((sentence) => sentence.split(' '))

/** About 1.15 tokens a word. No two prompts begin alike. */
export function promptOf(words: number, variant: number): string {
  return Array.from({ length: words }, (_, at) => story[(at + variant) % story.length]).join(' ')
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now()
  await work()
  return (performance.now() - startedAt) / 1000
}
