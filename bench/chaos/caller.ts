import { setTimeout as delay } from 'node:timers/promises'
import { Connection, hangMs, type Message } from './connection.js'
import type { Poison } from './handler.js'
import type { Call, Verdict } from './judge.js'
import type { Ledger } from './ledger.js'
import type { Ports, Server } from './server.js'
import { pathOf, type TargetName } from './targets.js'

/** A job may have to wait out a restart as well. */
const jobLimitMs = 2 * hangMs
const downPauseMs = 20
const pollPauseMs = 1000

/** One well-behaved client with one connection: it honours Retry-After, and retries only jobs. */
export class Caller {
  readonly connection: Connection
  readonly #server: Server
  readonly #ledger: Ledger
  readonly #signal: AbortSignal
  #closedPorts: Ports | undefined

  constructor(server: Server, ledger: Ledger, signal: AbortSignal) {
    this.#server = server
    this.#ledger = ledger
    this.#signal = signal
    this.connection = new Connection((text) => ledger.violate(`An unasked response: ${text}`))
  }

  async plain(target: TargetName, { timeoutMs, poison }: { timeoutMs?: number; poison?: Poison }) {
    const port = await this.#port()
    const call = this.#ledger.begin(target, 'plain', timeoutMs)
    const headers = timeoutMs === undefined ? undefined : { 'x-timeout-ms': String(timeoutMs) }
    return this.#send(port, call, prediction(call, headers, { poison }))
  }

  /** Sends the request until it is answered, and then once more, which must change nothing. */
  async keyed(target: TargetName): Promise<void> {
    const call = this.#ledger.begin(target, 'keyed')
    const message = prediction(call, { 'idempotency-key': `key-${call.id}` })
    if (await this.#repeat(call, message, 'answered')) await this.#repeat(call, message, 'answered')
  }

  /** Gives the call once it has its 202, unless a full disk refuses it. Each try may leave a job of its own. */
  async submit(target: TargetName, padding?: number): Promise<Call | undefined> {
    const call = this.#ledger.begin(target, 'async')
    const pad = padding === undefined ? undefined : 'x'.repeat(padding)
    const message = prediction(call, { prefer: 'respond-async' }, { pad })
    return (await this.#repeat(call, message, 'pending')) ? call : undefined
  }

  async collect(call: Call): Promise<void> {
    const path = `/jobs/${this.#ledger.jobs.get(call.id)?.jobId}/result`
    const headers = { 'x-request-id': String(call.id), prefer: 'wait=10' }
    await this.#repeat(call, { method: 'GET', path, headers }, 'answered')
  }

  async #repeat(call: Call, message: Message, wanted: Verdict): Promise<boolean> {
    const giveUpAt = performance.now() + jobLimitMs
    while (performance.now() < giveUpAt) {
      const verdict = await this.#send(await this.#port(), call, message)
      if (verdict === wanted) return true
      if (verdict === 'noRoom' || typeof verdict === 'object') return false
      if (verdict === 'pending') await this.#pause(pollPauseMs)
    }
    this.#ledger.fail(call, `the job has no answer after ${jobLimitMs / 1000} s`)
    return false
  }

  async #send(port: number, call: Call, message: Message): Promise<Verdict> {
    const { ports } = this.#server
    const sentAt = performance.now()
    const reply = await this.connection.send(port, message)
    const verdict = this.#ledger.record(call, sentAt, reply)
    if (verdict === 'down' || verdict === 'killed') this.#closedPorts = ports
    const retryAfter = reply.kind === 'response' ? reply.headers['retry-after'] : undefined
    if (retryAfter !== undefined) await this.#pause(Number(retryAfter) * 1000)
    return verdict
  }

  /** HTTP lets a server close an idle connection just as it is used again, so none is kept. */
  #pause(ms: number): Promise<void> {
    this.connection.cut()
    return delay(ms)
  }

  async #port(): Promise<number> {
    for (;;) {
      this.#signal.throwIfAborted()
      const { ports } = this.#server
      if (ports !== undefined && ports !== this.#closedPorts) return ports.inference
      await this.#pause(downPauseMs)
    }
  }
}

function prediction(call: Call, headers: Message['headers'], more?: object): Message {
  return {
    method: 'POST',
    path: pathOf(call.target),
    headers: { 'content-type': 'application/json', 'x-request-id': String(call.id), ...headers },
    body: JSON.stringify({ id: call.id, ...more }),
  }
}
