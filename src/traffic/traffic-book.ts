import { createHash } from 'node:crypto'
import { ServeError } from '../core/errors.js'
import type { Address, Ledger } from '../core/ledger.js'
import type { Feedback } from './orders.js'
import { applyRule } from './retirement.js'
import {
  blankRecord,
  type TrafficRecord,
  trafficAddress,
  trafficShelf,
  withWin,
} from './traffic-record.js'

/** Every model's traffic record: in the ledger, and in memory for each request to read. */
export class TrafficBook {
  readonly #records = new Map<string, TrafficRecord>()

  constructor(private readonly ledger: Ledger) {}

  async load(): Promise<void> {
    for (const record of await this.ledger.list<TrafficRecord>(trafficShelf))
      this.#records.set(record.model, record)
  }

  find(model: string): TrafficRecord | undefined {
    return this.#records.get(model)
  }

  get models(): string[] {
    return [...this.#records.keys()]
  }

  /** In effect once it is saved. */
  async edit(model: string, change: (record: TrafficRecord) => TrafficRecord): Promise<void> {
    const address = trafficAddress(model)
    const saved = await this.ledger.transact([address], (records) => {
      const next = change(records.get(address) ?? blankRecord(model))
      records.set(address, next)
      return next
    })
    this.#records.set(model, saved)
  }

  /** The default version takes all again. */
  async clearWeights(model: string): Promise<void> {
    if (this.find(model)?.weights.length) await this.edit(model, (it) => ({ ...it, weights: [] }))
  }

  /** If that version is registered again, it neither gets traffic nor is torn down. Its battles stay. */
  async versionRemoved(model: string, version: string): Promise<void> {
    if (this.find(model) === undefined) return
    await this.edit(model, (record) => {
      const others = record.weights.filter(([other]) => other !== version)
      return {
        ...record,
        weights: others.some(([, weight]) => weight > 0) ? others : [],
        retired: record.retired.map((it) =>
          it.version === version ? { ...it, tearDownAt: undefined } : it,
        ),
      }
    })
  }

  /** Counts the battle and applies the rule. Resolves with the reason, if it does not count. */
  async addBattle({ model, winner, loser }: Feedback, now: number): Promise<string | undefined> {
    const sides = [winner, loser].map(({ version, id }) => JSON.stringify([model, version, id]))
    const sorted = sides.toSorted()
    const pair = addressOf('pairs', sorted)
    const meetings = [loser, winner].map(({ version }, at) =>
      addressOf('met', [sides[at], version]),
    )
    const hasFirstWon = sorted[0] === sides[0]
    const address = trafficAddress(model)
    const saved = await this.ledger.transact([pair, ...meetings, address], (records) => {
      const earlier = records.get(pair)
      if (earlier === hasFirstWon) return 'This pair was recorded before.'
      if (earlier !== undefined) {
        const detail = 'A pair of answers is judged once. Ask for two new ones.'
        throw new ServeError('CONFLICT', 'The other answer of this pair has already won', detail)
      }
      if (meetings.some((it) => records.get(it)))
        return 'One of these answers has been judged against the other version before.'
      const before = records.get(address) ?? blankRecord(model)
      const versions = [winner.version, loser.version] as const
      const next = applyRule({ ...before, wins: withWin(before.wins, ...versions) }, versions, now)
      records.set(pair, hasFirstWon)
      for (const it of meetings) records.set(it, true)
      records.set(address, next)
      return next
    })
    if (typeof saved === 'string') return saved
    this.#records.set(model, saved)
    return undefined
  }
}

function addressOf(shelf: string, parts: readonly unknown[]): Address<boolean> {
  return { shelf, key: createHash('sha256').update(parts.join()).digest('base64url').slice(0, 24) }
}
