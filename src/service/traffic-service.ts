import type { Cancel, Clock } from '../core/clock.js'
import { explain } from '../core/errors.js'
import { failureIn, type Outcome } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import { sum } from '../core/numbers.js'
import { rounded } from '../measure/statistics.js'
import type { Registry } from '../registry/registry.js'
import type { AnswerLog, GivenAnswer } from '../traffic/answer-log.js'
import type { Feedback, TrafficOrder } from '../traffic/orders.js'
import { type Standing, standingsOf, unrated } from '../traffic/ratings.js'
import { withRetired } from '../traffic/retirement.js'
import type { TrafficBook } from '../traffic/traffic-book.js'
import { blankRecord, type RetireRule, type Weights } from '../traffic/traffic-record.js'
import type { ManagementService } from './management-service.js'

export interface VersionStanding extends Standing {
  readonly version: string
  /** It has traffic, or is loaded and has none, or is no longer loaded. */
  readonly status: 'deployed' | 'inactive' | 'torndown'
  readonly percent: number
  readonly retired: { readonly at: Date; readonly reason: string } | undefined
}

export interface TrafficReport {
  readonly model: string
  readonly weights: Readonly<Record<string, number>>
  readonly stickyHeader: string | undefined
  readonly retire: RetireRule | undefined
  readonly versions: readonly VersionStanding[]
}

export interface TrafficOptions {
  readonly book: TrafficBook
  readonly answers: AnswerLog
  readonly registry: Registry
  readonly management: ManagementService
  readonly clock: Clock
  loggerFor(name: string, version: string): Logger
}

const tearDownRetryMs = 60_000

/** Weights, feedback and retirement, once for every protocol. */
export class TrafficService {
  readonly #options: TrafficOptions
  /** By model and version. */
  readonly #tearDowns = new Map<string, Cancel>()
  #isStopped = false

  constructor(options: TrafficOptions) {
    this.#options = options
  }

  /** Goes on with the retirements that an earlier server began. */
  resume(): void {
    for (const model of this.#options.book.models) this.#scheduleTearDowns(model)
  }

  stop(): void {
    this.#isStopped = true
    for (const cancel of this.#tearDowns.values()) cancel()
  }

  /** Throws if the model is neither loaded nor on record. */
  describe(model: string): TrafficReport {
    const { book, registry } = this.#options
    if (book.find(model) === undefined) registry.get(model, undefined)
    const { weights, stickyHeader, retire } = book.find(model) ?? blankRecord(model)
    const versions = this.standings(model)
    return { model, weights: Object.fromEntries(weights), stickyHeader, retire, versions }
  }

  standings(model: string): VersionStanding[] {
    const { book, registry } = this.#options
    const { wins, retired } = book.find(model) ?? blankRecord(model)
    const loaded = registry.has(model, undefined)
      ? registry.versionsOf(model).map((it) => it.version)
      : []
    const [ratings, percents] = [standingsOf(wins), new Map(this.#percents(model))]
    const versions = new Set([...loaded, ...ratings.keys(), ...retired.map((it) => it.version)])
    return [...versions].map((version) => {
      const percent = percents.get(version)
      const retirement = retired.find((it) => it.version === version)
      return {
        version,
        status: percent ? 'deployed' : loaded.includes(version) ? 'inactive' : 'torndown',
        percent: rounded(percent ?? 0, 2),
        ...(ratings.get(version) ?? unrated),
        retired: retirement && { at: new Date(retirement.at), reason: retirement.reason },
      }
    })
  }

  async update(model: string, { weights, stickyHeader, retire }: TrafficOrder): Promise<void> {
    const { book, registry, management } = this.#options
    registry.get(model, undefined)
    if (retire) management.requireModelApi()
    for (const [version] of weights ?? []) await registry.requireWarm(model, version)
    const hasWeight = (version: string): boolean =>
      weights?.some(([other, weight]) => other === version && weight > 0) ?? false
    await book.edit(model, (record) => ({
      ...record,
      weights: weights ?? record.weights,
      stickyHeader: (stickyHeader ?? record.stickyHeader) || undefined,
      retire: (retire ?? record.retire) || undefined,
      retired: record.retired.filter(({ version }) => !hasWeight(version)),
    }))
  }

  /** The weights that give a version this share, and the others the rest in their present ratio. */
  weightsWith(model: string, version: string, percent: number): Weights {
    const others = this.#percents(model).filter(([other]) => other !== version)
    const total = sum(others.map(([, share]) => share))
    const scaled = others.map(
      ([other, share]) => [other, rounded((share / total) * (100 - percent), 6)] as const,
    )
    return [...scaled, [version, percent]]
  }

  /** For feedback. A model with one version has nothing to be compared with, and pays nothing. */
  noteAnswer(model: string, ending: Outcome, answer: GivenAnswer): void {
    const { answers, registry } = this.#options
    if (!registry.hasOthers(model, answer.version)) return
    if (ending.kind === 'done' && failureIn(ending.payload) === undefined)
      answers.add(model, answer)
  }

  /** Resolves with the reason, if the battle does not count. */
  async addFeedback({ model, winner, loser }: Feedback): Promise<string | undefined> {
    const { answers, book, registry, clock } = this.#options
    const { wins, retired } = book.find(model) ?? blankRecord(model)
    for (const { version } of [winner, loser]) {
      // Feedback may come after a version has gone.
      const isOnRecord =
        wins.some((it) => it.includes(version)) || retired.some((it) => it.version === version)
      if (!isOnRecord) registry.get(model, version)
    }
    if (winner.version === loser.version) return 'Both answers are from one version.'
    const [winnerId, loserId] = await answers.identify(model, [winner, loser])
    if (winnerId === undefined || loserId === undefined) {
      const { id, version } = winnerId === undefined ? winner : loser
      return `Version ${version} has no recent answer with the x-request-id ${id}.`
    }
    const battle = { model, winner: { ...winner, id: winnerId }, loser: { ...loser, id: loserId } }
    const reason = await book.addBattle(battle, clock.epoch())
    this.#scheduleTearDowns(model)
    return reason
  }

  async retire(
    model: string,
    version: string,
    reason: string,
    tearDownAfterSec: number,
  ): Promise<void> {
    const { book, clock } = this.#options
    await book.edit(model, (it) =>
      withRetired(it, version, reason, clock.epoch(), tearDownAfterSec),
    )
    this.#scheduleTearDowns(model)
  }

  #percents(model: string): Weights {
    const { book, registry } = this.#options
    if (!registry.has(model, undefined)) return []
    const live = (book.find(model)?.weights ?? []).filter(
      ([version, weight]) => weight > 0 && registry.has(model, version),
    )
    if (live.length === 0) return [[registry.get(model, undefined).version, 100]]
    const total = sum(live.map(([, weight]) => weight))
    return live.map(([version, weight]) => [version, (100 * weight) / total])
  }

  #scheduleTearDowns(model: string, leastWaitMs = 0): void {
    const { book, clock, loggerFor } = this.#options
    for (const { version, reason, tearDownAt } of book.find(model)?.retired ?? []) {
      const key = JSON.stringify([model, version])
      if (tearDownAt === undefined || this.#tearDowns.has(key) || this.#isStopped) continue
      const logger = loggerFor(model, version)
      if (leastWaitMs === 0) logger.info(`Retired, so it gets no more traffic. ${reason}`)
      const tearDown = async (): Promise<void> => {
        const waitMs = await this.#tearDown(model, version).catch((error: unknown) => {
          logger.warn(`Cannot tear it down: ${explain(error)}`)
          return tearDownRetryMs
        })
        this.#tearDowns.delete(key)
        this.#scheduleTearDowns(model, waitMs)
      }
      this.#tearDowns.set(
        key,
        clock.after(Math.max(leastWaitMs, tearDownAt - clock.epoch()), tearDown),
      )
    }
  }

  /** Resolves with the least wait before the record is looked at again. */
  async #tearDown(model: string, version: string): Promise<number> {
    const { book, registry, management, clock } = this.#options
    // It may have been given a weight meanwhile, and retired anew.
    const { tearDownAt = Infinity } =
      book.find(model)?.retired.find((it) => it.version === version) ?? {}
    if (tearDownAt > clock.epoch()) return 1
    // A replica that has it loaded goes first.
    if (!registry.has(model, version) && clock.epoch() < tearDownAt + tearDownRetryMs)
      return tearDownRetryMs
    const [heir] = this.#percents(model).toSorted((one, other) => other[1] - one[1])
    if (heir?.[0] === version || !registry.has(model, version)) {
      await book.versionRemoved(model, version)
      return 0
    }
    if (heir !== undefined && registry.get(model, undefined).version === version)
      await management.setDefault(model, heir[0], { keepsWeights: true })
    await management.remove(model, version)
    return 0
  }
}
