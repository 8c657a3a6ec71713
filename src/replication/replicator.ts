import { randomUUID } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import { type Cancel, type Clock, pause } from '../core/clock.js'
import type { Cluster } from '../core/cluster.js'
import { explain, PassingError, ServeError } from '../core/errors.js'
import type { Ledger } from '../core/ledger.js'
import type { Announcer, RegistrationEvent } from '../service/registrations.js'
import { Applier, type ApplierOptions } from './applier.js'
import { blankEntry, type Entry, entryAddress, entryShelf, keyOf, withEvent } from './entries.js'

export interface ReplicatorOptions extends ApplierOptions {
  readonly cluster: Cluster
  readonly ledger: Ledger
  readonly clock: Clock
  readonly signal: AbortSignal
}

const sendRetryMs = 1000
const applyRetryMs = { first: 1000, longest: 60_000 }

/** Tells the other replicas of this one's management calls, and repeats theirs here. */
export class Replicator implements Announcer {
  readonly #options: ReplicatorOptions
  readonly #applier: Applier
  /** By key: what the ledger was last seen to hold, and what this replica has acted on. */
  readonly #wanted = new Map<string, Entry>()
  readonly #applied = new Map<string, Entry>()
  readonly #workers = new Map<string, Promise<void>>()
  #lastSend: Promise<unknown> = Promise.resolve()
  readonly #retries = new Set<string>()
  readonly #checked = new Set<string>()
  /** The keys that this replica has changed itself since their entries began to be applied. */
  readonly #overtaken = new Set<string>()
  #isBehind = false
  #unsent = 0
  #announced = 0
  #hasRead = false

  constructor(options: ReplicatorOptions) {
    this.#options = options
    this.#applier = new Applier(options)
  }

  /** Before the start restores the snapshot: puts the shared registrations into it. */
  async prepare(): Promise<void> {
    const entries = await this.#readFirst()
    for (const entry of entries) {
      await this.#applier.copyToSnapshot(entry)
      this.#applied.set(keyOf(entry), asRestored(entry))
    }
  }

  /** Resolves once this replica has tried everything that the ledger holds. It goes on following. */
  follow(): { caughtUp: Promise<void>; stop: Cancel } {
    let onCaughtUp = (): void => {}
    const caughtUp = new Promise<void>((resolve) => {
      onCaughtUp = resolve
    })
    const read = async (): Promise<void> => {
      void (await this.#read()).tried.then(onCaughtUp)
    }
    if (this.#hasRead) read().catch(() => {})
    return { caughtUp, stop: this.#options.cluster.follow(entryShelf, read) }
  }

  async requireReachable(): Promise<void> {
    await this.#options.ledger.get(entryAddress({ list: 'models', name: '' }))
  }

  /** If it rejects, the event is still sent once it can be. */
  announce(given: RegistrationEvent): Promise<void> {
    const { ledger, clock, signal } = this.#options
    const [event, stamp, key] = [asStored(given), randomUUID(), keyOf(given)]
    const [address, blank] = [entryAddress(event), blankEntry(event)]
    const advance = (entry: Entry): Entry => asStored(withEvent(entry, event, stamp))
    for (const known of [this.#applied, this.#wanted])
      known.set(key, advance(known.get(key) ?? blank))
    this.#overtaken.add(key)
    if (event.kind === 'added') this.#checked.add(key)
    this.#announced += 1
    this.#unsent += 1
    return new Promise((resolve, reject) => {
      const refuse = (cause: string): void =>
        reject(
          new ServeError(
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
      this.#lastSend = this.#lastSend.then(send).finally(() => {
        this.#unsent -= 1
      })
    })
  }

  /** What a server registered before it joined the others becomes theirs too. */
  async #readFirst(): Promise<Entry[]> {
    const { ledger, snapshot } = this.#options
    const known = new Set((await ledger.list<Entry>(entryShelf)).map(keyOf))
    for (const list of ['models', 'workflows'] as const) {
      for (const record of [...snapshot[list]]) {
        const event = { kind: 'added', list, name: record.name, record } as const
        if (!record.isDraining && !known.has(keyOf(event))) await this.announce(event)
      }
    }
    const entries = await ledger.list<Entry>(entryShelf)
    this.#hasRead = true
    return entries
  }

  /** Does not wait for the loads, so that a long one holds no other change back. */
  async #read(): Promise<{ tried: Promise<unknown> }> {
    const isLate = !this.#hasRead
    if (isLate) await this.#readFirst()
    const [announced, wasSending] = [this.#announced, this.#unsent > 0]
    const entries = await this.#options.ledger.list<Entry>(entryShelf)
    // Acting on a list that lacks this replica's latest change would undo that change.
    if (wasSending || announced !== this.#announced)
      throw new PassingError('UNAVAILABLE', 'The list is out of date.')
    for (const entry of entries) {
      this.#wanted.set(keyOf(entry), entry)
      if (isLate && !this.#applied.has(keyOf(entry)))
        this.#applied.set(keyOf(entry), this.#asStarted(entry))
    }
    // A workflow may need a registered model.
    const start = (list: Entry['list']): Promise<void>[] =>
      entries.filter((it) => it.list === list).map((it) => this.#converge(keyOf(it)))
    return { tried: Promise.all(start('models')).then(() => Promise.all(start('workflows'))) }
  }

  /** For a start that had only its own snapshot to go by: what it restored is taken to be current. */
  #asStarted(entry: Entry): Entry {
    const isInSnapshot = (version?: string): boolean =>
      this.#options.snapshot[entry.list].some(
        (it) => it.name === entry.name && (!('version' in it) || it.version === version),
      )
    if (entry.list === 'workflows')
      return {
        ...entry,
        changes: [],
        stamp: entry.isGone && isInSnapshot() ? undefined : entry.stamp,
      }
    const versions = entry.versions.filter((it) => !(it.isGone && isInSnapshot(it.version)))
    return { ...entry, chosen: undefined, versions: versions.map((it) => ({ ...it, change: {} })) }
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
    // What the start could not restore counts as applied, so each entry is looked at once.
    for (let mustLook = !this.#checked.has(key); !this.#options.signal.aborted; mustLook = false) {
      const entry = this.#wanted.get(key)
      if (entry === undefined) return
      const before = this.#applied.get(key) ?? blankEntry(entry)
      if (!mustLook && isDeepStrictEqual(entry, before)) return
      this.#overtaken.delete(key)
      await this.#applier.copyToSnapshot(entry)
      await this.#applier.apply(entry, before, () => this.#overtaken.has(key))
      // With a call to this replica meanwhile, it stopped short, and goes round again.
      if (!this.#overtaken.has(key)) this.#applied.set(key, entry)
      this.#checked.add(key)
    }
  }
}

/** JSON drops what is undefined, so the ledger's copy would differ from any other. */
function asStored<Value>(value: Value): Value {
  return JSON.parse(JSON.stringify(value))
}

/** A start restores registrations with their changes, but knows of no change to what it names. */
function asRestored(entry: Entry): Entry {
  if (entry.list === 'workflows') return entry.record ? entry : { ...entry, changes: [] }
  return {
    ...entry,
    versions: entry.versions.map((it) => (it.record ? it : { ...it, change: {} })),
  }
}
