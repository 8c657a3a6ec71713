import { createHash } from 'node:crypto'
import { type Cancel, type Clock, pause } from '../../base/core/clock.js'
import { explain } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { Address, RecordStore } from '../../storage/record-store.js'

export interface GivenAnswer {
  readonly version: string
  /** Its `x-request-id`. */
  readonly id: string
  /** A job's answer has a new `id` each time that it is fetched, and is one answer all the same. */
  readonly jobId?: string | undefined
}

export interface AnswerLogOptions {
  readonly store: RecordStore
  /** Whether replicas write to the record store too. */
  readonly isShared: boolean
  readonly clock: Clock
  readonly logger: Logger
  /** A server that has written nothing does not begin to for these. */
  mayWrite(): boolean
}

/** A model's answers fill pages in turn, and the last page is followed by the first. */
const pages = 200
const answersPerPage = 1000
const digestLength = 12
/** Answers are saved together, so that a busy model costs few writes. */
const gapMs = 20
const longestRetryMs = 30_000
/** How long to wait for what another replica is about to save. */
const replicaWaitsMs = [100, 400]

/** Which answers were given, as digests: the latest of each model, in the record store. */
export class ResponseLog {
  /** By model, the oldest first. */
  readonly #unsaved = new Map<string, string[]>()
  #saving: Promise<void> | undefined
  #cancelWait: Cancel | undefined
  #retryMs = 0
  #isClosed = false

  constructor(private readonly options: AnswerLogOptions) {}

  /** Returns at once. No answer waits for the disk. */
  add(model: string, { version, id, jobId }: GivenAnswer): void {
    const entries = this.#unsaved.get(model) ?? []
    this.#unsaved.set(model, entries)
    if (entries.length === pages * answersPerPage) entries.splice(0, answersPerPage)
    entries.push(digestOf(version, id) + (jobId === undefined ? '' : digestOf(version, jobId)))
    if (this.#saving === undefined && this.#cancelWait === undefined) this.#saveAndWait()
  }

  /** For each answer, an id that is the same however it was fetched. Undefined if it was not given. */
  async identify(model: string, answers: readonly GivenAnswer[]): Promise<(string | undefined)[]> {
    for (let tries = 0; ; tries++) {
      // In this order, an entry that is being saved is seen at least once.
      const unsaved = this.#unsaved.get(model)?.join(' ') ?? ''
      const known = [...(await this.options.store.list<string>(shelfOf(model))), unsaved]
      const ids = answers.map((answer) => idAmong(known, answer))
      const waitMs = replicaWaitsMs[tries]
      if (!this.options.isShared || waitMs === undefined || !ids.includes(undefined)) return ids
      await pause(this.options.clock, waitMs, new AbortController().signal)
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true
    this.#cancelWait?.()
    await this.#saving
    if (this.#retryMs === 0 && this.options.mayWrite()) await this.#save()
  }

  #saveAndWait(): void {
    if (this.#isClosed || !this.options.mayWrite()) return
    this.#saving = this.#save().then(() => {
      this.#saving = undefined
      if (this.#isClosed) return
      this.#cancelWait = this.options.clock.after(this.#retryMs || gapMs, () => {
        this.#cancelWait = undefined
        if (this.#unsaved.size > 0) this.#saveAndWait()
      })
    })
  }

  /** Never rejects. */
  async #save(): Promise<void> {
    try {
      for (const [model, entries] of [...this.#unsaved]) {
        for (let left = entries.length; left > 0 && entries.length > 0; ) {
          const saved = await this.#append(model, entries.slice(0, answersPerPage))
          left -= entries.splice(0, saved).length
        }
        if (entries.length === 0) this.#unsaved.delete(model)
      }
      this.#retryMs = 0
    } catch (error) {
      if (this.#retryMs === 0)
        this.options.logger.warn(
          `The ids of answers, for feedback, wait in memory. ${explain(error)}`,
        )
      this.#retryMs = Math.min(2 * this.#retryMs || 1000, longestRetryMs)
    }
  }

  /** Resolves with how many were saved: what the page has room for, or none if a replica has turned it. */
  async #append(model: string, entries: readonly string[]): Promise<number> {
    const counter: Address<number> = { collection: 'answered', key: model }
    const pageAt = (count = 0): Address<string> => ({
      collection: shelfOf(model),
      key: String(Math.floor(count / answersPerPage) % pages),
    })
    const page = pageAt(await this.options.store.get(counter))
    return this.options.store.transact([counter, page], (records) => {
      const count = records.get(counter) ?? 0
      if (pageAt(count).key !== page.key) return 0
      const filled = count % answersPerPage
      const taken = entries.slice(0, answersPerPage - filled)
      records.set(page, [...(filled > 0 ? [records.get(page)] : []), ...taken].join(' '))
      records.set(counter, count + taken.length)
      return taken.length
    })
  }
}

function shelfOf(model: string): string {
  return `answers/${model}`
}

/** A header loses the spaces around it on the way. */
function digestOf(version: string, id: string): string {
  const hash = createHash('sha256').update(JSON.stringify([version, id.trim()]))
  return hash.digest('base64url').slice(0, digestLength)
}

function idAmong(known: readonly string[], { version, id }: GivenAnswer): string | undefined {
  const entry = new RegExp(`(?:^| )${digestOf(version, id)}(\\S*)`)
  const job = known.map((page) => entry.exec(page)?.[1]).find((it) => it !== undefined)
  return job === undefined ? undefined : job || id.trim()
}
