import { createHash } from 'node:crypto'
import { type Clock, pause } from '../../base/core/clock.js'
import { explain } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { backoffMs, retry } from '../../base/core/retry.js'
import type { Address, RecordStore } from '../../storage/record-store.js'

export interface SentResponse {
  readonly version: string
  /** Its `x-request-id`. */
  readonly id: string
  /** A job's response has a new `id` each time that it is fetched, and is one response all the same. */
  readonly jobId?: string | undefined
}

interface ResponseLogOptions {
  readonly store: RecordStore
  /** Whether replicas write to the record store too. */
  readonly isShared: boolean
  readonly clock: Clock
  readonly logger: Logger
  /** A server that has written nothing so far does not start for these. */
  mayWrite(): boolean
}

/** A model's responses fill pages in turn, and the last page is followed by the first. */
const pages = 200
const responsesPerPage = 1000
const digestLength = 12
/** Responses are saved together, so that a busy model costs few writes. */
const gapMs = 20
const backoff = { firstMs: 1000, maxMs: 30_000 }
/** How long to wait for what another replica is about to save. */
const replicaWaitsMs = [100, 400]

/** Digests of each model's latest responses, so that feedback can name only those that were sent. */
export class ResponseLog {
  /** By model, the oldest first. */
  readonly #unsaved = new Map<string, string[]>()
  readonly #closing = new AbortController()
  #flushing: Promise<void> | undefined
  #isFailing = false

  constructor(private readonly options: ResponseLogOptions) {}

  /** Returns at once. No response waits for the disk. */
  add(model: string, { version, id, jobId }: SentResponse): void {
    const entries = this.#unsaved.get(model) ?? []
    this.#unsaved.set(model, entries)
    if (entries.length === pages * responsesPerPage) entries.splice(0, responsesPerPage)
    entries.push(digestOf(version, id) + (jobId === undefined ? '' : digestOf(version, jobId)))
    if (!this.#closing.signal.aborted && this.options.mayWrite()) this.#flushing ??= this.#flush()
  }

  /** For each response, an id that is the same however it was fetched. Undefined if it was not sent. */
  async identify(
    model: string,
    responses: readonly SentResponse[],
  ): Promise<(string | undefined)[]> {
    for (let attempt = 0; ; attempt++) {
      // In this order, an entry that is being saved is seen at least once.
      const unsaved = this.#unsaved.get(model)?.join(' ') ?? ''
      const known = [...(await this.options.store.list<string>(collectionOf(model))), unsaved]
      const ids = responses.map((response) => idAmong(known, response))
      const waitMs = replicaWaitsMs[attempt]
      if (!this.options.isShared || waitMs === undefined || !ids.includes(undefined)) return ids
      await pause(this.options.clock, waitMs)
    }
  }

  async close(): Promise<void> {
    this.#closing.abort()
    await this.#flushing
    if (!this.#isFailing && this.options.mayWrite()) await this.#save().catch(() => {})
  }

  /** Saves until nothing is left, or the log closes. */
  async #flush(): Promise<void> {
    const { clock } = this.options
    const { signal } = this.#closing
    const delayMs = (_: unknown, attempt: number): number => backoffMs(backoff, attempt)
    try {
      do {
        await retry(() => this.#save(), { clock, signal, delayMs })
        await pause(clock, gapMs, signal)
      } while (this.#unsaved.size > 0)
    } catch {
      // Only closing ends the retries.
    }
    this.#flushing = undefined
  }

  async #save(): Promise<void> {
    try {
      for (const [model, entries] of [...this.#unsaved]) {
        for (let left = entries.length; left > 0 && entries.length > 0; ) {
          const saved = await this.#append(model, entries.slice(0, responsesPerPage))
          left -= entries.splice(0, saved).length
        }
        if (entries.length === 0) this.#unsaved.delete(model)
      }
      this.#isFailing = false
    } catch (error) {
      const message = `The ids of responses, for feedback, wait in memory. ${explain(error)}`
      if (!this.#isFailing) this.options.logger.warn(message)
      this.#isFailing = true
      throw error
    }
  }

  /** Resolves with how many were saved: what the page has room for, or none if a replica has turned it. */
  async #append(model: string, entries: readonly string[]): Promise<number> {
    const counter: Address<number> = { collection: 'answered', key: model }
    const pageAt = (count = 0): Address<string> => ({
      collection: collectionOf(model),
      key: String(Math.floor(count / responsesPerPage) % pages),
    })
    const page = pageAt(await this.options.store.get(counter))
    return this.options.store.transact([counter, page], (records) => {
      const count = records.get(counter) ?? 0
      if (pageAt(count).key !== page.key) return 0
      const filled = count % responsesPerPage
      const taken = entries.slice(0, responsesPerPage - filled)
      records.set(page, [...(filled > 0 ? [records.get(page)] : []), ...taken].join(' '))
      records.set(counter, count + taken.length)
      return taken.length
    })
  }
}

function collectionOf(model: string): string {
  return `answers/${model}`
}

/** A header loses the spaces around it on the way. */
function digestOf(version: string, id: string): string {
  const hash = createHash('sha256').update(JSON.stringify([version, id.trim()]))
  return hash.digest('base64url').slice(0, digestLength)
}

function idAmong(known: readonly string[], { version, id }: SentResponse): string | undefined {
  const entry = new RegExp(`(?:^| )${digestOf(version, id)}(\\S*)`)
  const job = known.map((page) => entry.exec(page)?.[1]).find((it) => it !== undefined)
  return job === undefined ? undefined : job || id.trim()
}
