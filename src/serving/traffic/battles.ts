import { createHash } from 'node:crypto'
import { ServeError } from '../../base/core/errors.js'
import type { Address, RecordStore } from '../../storage/record-store.js'
import type { Feedback } from './request-bodies.js'

export type Wins = readonly (readonly [winner: string, loser: string, count: number])[]

interface ModelWins {
  readonly model: string
  readonly wins: Wins
}

export const battleCollection = 'traffic'

/** A battle is one judged pair of responses. This is how each model's versions have fared. */
export class Battles {
  readonly #wins = new Map<string, Wins>()

  constructor(private readonly store: RecordStore) {}

  async load(): Promise<void> {
    for (const { model, wins } of await this.store.list<ModelWins>(battleCollection))
      this.#wins.set(model, wins)
  }

  winsOf(model: string): Wins {
    return this.#wins.get(model) ?? []
  }

  /** Resolves with the reason, if it does not count. */
  async add({ model, winner, loser }: Feedback): Promise<string | undefined> {
    const sides = [winner, loser].map(({ version, id }) => JSON.stringify([model, version, id]))
    const sorted = sides.toSorted()
    const pair = addressOf('pairs', sorted)
    const meetings = [loser, winner].map(({ version }, at) =>
      addressOf('met', [sides[at], version]),
    )
    const hasFirstWon = sorted[0] === sides[0]
    const address: Address<ModelWins> = { collection: battleCollection, key: model }
    const saved = await this.store.transact([pair, ...meetings, address], (records) => {
      const earlier = records.get(pair)
      if (earlier === hasFirstWon) return 'This pair was recorded before.'
      if (earlier !== undefined) {
        const detail = 'A pair of responses is judged once. Ask for two new ones.'
        throw new ServeError('CONFLICT', 'The other response of this pair has already won', detail)
      }
      if (meetings.some((it) => records.get(it)))
        return 'One of these responses has been judged against the other version before.'
      const before = records.get(address) ?? { model, wins: [] }
      const next = { ...before, wins: withWin(before.wins, winner.version, loser.version) }
      records.set(pair, hasFirstWon)
      for (const it of meetings) records.set(it, true)
      records.set(address, next)
      return next
    })
    if (typeof saved === 'string') return saved
    this.#wins.set(model, saved.wins)
    return undefined
  }
}

function addressOf(collection: string, parts: readonly unknown[]): Address<boolean> {
  const digest = createHash('sha256').update(parts.join()).digest('base64url')
  return { collection, key: digest.slice(0, 24) }
}

export function winsOver(wins: Wins, winner: string, loser: string): number {
  return wins.find((it) => it[0] === winner && it[1] === loser)?.[2] ?? 0
}

export function withWin(wins: Wins, winner: string, loser: string): Wins {
  const others = wins.filter((it) => it[0] !== winner || it[1] !== loser)
  return [...others, [winner, loser, winsOver(wins, winner, loser) + 1]]
}
