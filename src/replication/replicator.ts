import { randomUUID } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import { type Cancel, type Clock, pause } from '../core/clock.js'
import type { Cluster } from '../core/cluster.js'
import { explain, PassingError } from '../core/errors.js'
import type { Ledger } from '../core/ledger.js'
import { Turns } from '../core/turns.js'
import type { Announcer, RegistrationEvent } from '../service/registrations.js'
import type { Snapshot } from '../state/snapshot.js'
import { Applier, type ApplierOptions } from './applier.js'
import {
  asStored,
  blankEntry,
  type Entry,
  entryAddress,
  entryShelf,
  keyOf,
  withEvent,
} from './entries.js'
import { copyToSnapshot, partsInSnapshot, unshared } from './own-copy.js'

export interface ReplicatorOptions extends ApplierOptions {
  readonly cluster: Cluster
  readonly ledger: Ledger
  readonly snapshot: Snapshot
  readonly clock: Clock
  readonly signal: AbortSignal
}

const sendRetryMs = 1000
const applyRetryMs = { first: 1000, longest: 60_000 }

/** Tells the other replicas of this one's management calls, and repeats theirs here. */
export class Replicator implements Announcer {
  readonly #options: ReplicatorOptions
  readonly #applier: Applier
  /** By key: what the ledger holds, with this replica's own calls since it was read. */
  readonly #wanted = new Map<string, Entry>()
  readonly #applied = new WeakSet<Entry>()
  readonly #workers = new Map<string, Promise<void>>()
  readonly #retries = new Set<string>()
  #lastSend: Promise<unknown> = Promise.resolve()
  readonly #reads = new Turns()
  #isBehind = false
  #isPrepared = false
  #isFollowing = false

  constructor(options: ReplicatorOptions) {
    this.#options = options
    this.#applier = new Applier(options)
  }

  /** Before the start restores the snapshot: puts the shared registrations into it. */
  async prepare(): Promise<void> {
    await this.#shareOwn()
    for (const entry of await this.#list()) {
      await copyToSnapshot(this.#options.snapshot, entry)
      this.#assumeRestored(entry)
    }
    this.#isPrepared = true
  }

  /** Resolves once this replica has tried everything that the ledger holds. It goes on following. */
  follow(): { caughtUp: Promise<void>; stop: Cancel } {
    let onCaughtUp = (): void => {}
    const caughtUp = new Promise<void>((resolve) => {
      onCaughtUp = resolve
    })
    // Reads take turns, so that an older list never follows a newer one.
    const read = async (): Promise<void> => {
      const { tried } = await this.#reads.take(() => this.#read())
      void tried.then(onCaughtUp)
    }
    if (this.#isPrepared) read().catch(() => {})
    return { caughtUp, stop: this.#options.cluster.follow(entryShelf, read) }
  }

  async requireReachable(): Promise<void> {
    await this.#options.ledger.get(entryAddress({ list: 'models', name: '' }))
  }

  async hasCaughtUp(name: string): Promise<boolean> {
    const address = entryAddress({ list: 'models', name })
    const entry = await this.#options.ledger.get(address)
    return (
      isDeepStrictEqual(entry, this.#wanted.get(address.key)) && !this.#workers.has(address.key)
    )
  }

  /** If it rejects, the event is still sent once it can be. */
  announce(given: RegistrationEvent): Promise<void> {
    const { ledger, clock, signal } = this.#options
    const [event, stamp, key] = [asStored(given), randomUUID(), keyOf(given)]
    const [address, blank] = [entryAddress(event), blankEntry(event)]
    this.#applier.note(event, stamp)
    if (this.#isFollowing) {
      this.#wanted.set(key, asStored(withEvent(this.#wanted.get(key) ?? blank, event, stamp)))
      void this.#converge(key)
    }
    return new Promise((resolve, reject) => {
      const refuse = (cause: string): void =>
        reject(
          new PassingError(
            'UNAVAILABLE',
            'The change is in effect on this replica, and reaches the others later',
            cause,
          ),
        )
      const send = async (): Promise<void> => {
        try {
          await ledger.transact([address], (records) =>
            records.set(address, withEvent(records.get(address) ?? blank, event, stamp)),
          )
        } catch (error) {
          this.#isBehind = true
          refuse(explain(error))
          return pause(clock, sendRetryMs, signal).then(send, () => {})
        }
        this.#isBehind = false
        resolve()
      }
      if (this.#isBehind) refuse('Earlier changes are waiting for the database.')
      this.#lastSend = this.#lastSend.then(send)
    })
  }

  async #shareOwn(): Promise<void> {
    for (const event of unshared(this.#options.snapshot, await this.#list()))
      await this.announce(event)
  }

  async #list(): Promise<Entry[]> {
    for (;;) {
      const sent = this.#lastSend
      await sent
      const entries = await this.#options.ledger.list<Entry>(entryShelf)
      // Acting on a list that lacks this replica's latest change would undo that change.
      if (sent === this.#lastSend) return entries
    }
  }

  #assumeRestored(entry: Entry): void {
    for (const { version, stamp } of partsInSnapshot(this.#options.snapshot, entry))
      this.#applier.assume(entry, version, stamp)
  }

  /** Does not wait for the loads, so that a long one holds no other change back. */
  async #read(): Promise<{ tried: Promise<unknown> }> {
    // The start may have taken models over from TorchServe.
    if (!this.#isFollowing) await this.#shareOwn()
    const entries = await this.#list()
    for (const entry of entries) {
      if (!this.#isPrepared && !this.#isFollowing) this.#assumeRestored(entry)
      if (!isDeepStrictEqual(entry, this.#wanted.get(keyOf(entry))))
        this.#wanted.set(keyOf(entry), entry)
    }
    this.#isFollowing = true
    // A workflow may need a registered model.
    const start = (list: Entry['list']): Promise<void>[] =>
      entries.filter((it) => it.list === list).map((it) => this.#converge(keyOf(it)))
    return { tried: Promise.all(start('models')).then(() => Promise.all(start('workflows'))) }
  }

  /** Resolves after the first try. One that fails is repeated until it works. */
  #converge(key: string, retryMs = applyRetryMs.first): Promise<void> {
    const running = this.#workers.get(key)
    if (running !== undefined) return running
    const { clock, logger, signal } = this.#options
    const tried = this.#catchUp(key)
      .catch((error: unknown) => {
        if (signal.aborted) return
        logger.warn(`Cannot serve ${key} as the other replicas do. ${explain(error)}`)
        if (this.#retries.has(key)) return
        this.#retries.add(key)
        pause(clock, retryMs, signal).then(
          () => {
            this.#retries.delete(key)
            return this.#converge(key, Math.min(applyRetryMs.longest, retryMs * 2))
          },
          () => {},
        )
      })
      .finally(() => this.#workers.delete(key))
    this.#workers.set(key, tried)
    return tried
  }

  async #catchUp(key: string): Promise<void> {
    const { snapshot, signal } = this.#options
    // The call that has just been announced may go on to announce more.
    await Promise.resolve()
    for (;;) {
      const entry = this.#wanted.get(key)
      if (entry === undefined || this.#applied.has(entry) || signal.aborted) return
      const isStale = (): boolean => this.#wanted.get(key) !== entry || signal.aborted
      await copyToSnapshot(snapshot, entry)
      if (isStale()) continue
      await this.#applier.apply(entry, isStale).catch((error: unknown) => {
        if (!isStale()) throw error
      })
      this.#applied.add(entry)
    }
  }
}
