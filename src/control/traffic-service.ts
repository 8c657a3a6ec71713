import type { Cancel } from '../base/core/clock.js'
import { explain } from '../base/core/errors.js'
import { rounded } from '../base/telemetry/load-test.js'
import type { Battles } from '../serving/traffic/battles.js'
import { applyRule, type Standing, standingsOf, unrated } from '../serving/traffic/ratings.js'
import type { Feedback, TrafficUpdate } from '../serving/traffic/request-bodies.js'
import type { ResponseLog } from '../serving/traffic/response-log.js'
import { percentsOf } from '../serving/traffic/router.js'
import { noTraffic, type Traffic } from '../storage/serving-record.js'
import { findListed, listedVersions, withoutVersions, withTraffic } from './edits.js'
import { type ManagementService, modelNamed } from './management-service.js'
import type { ControlContext } from './registrar.js'

export interface VersionStanding extends Standing {
  readonly version: string
  /** It has traffic, or is loaded and has none, or is no longer loaded. */
  readonly status: 'deployed' | 'inactive' | 'torndown'
  readonly percent: number
  readonly retired: { readonly at: Date; readonly reason: string } | undefined
}

interface TrafficOptions extends ControlContext {
  readonly battles: Battles
  readonly responses: ResponseLog
  readonly management: ManagementService
}

const tearDownRetryMs = 60_000

/** Weights, feedback and retirement, once for every protocol. */
export class TrafficService {
  /** By model and version. */
  readonly #tearDowns = new Map<string, Cancel>()
  #isRunning = false

  constructor(private readonly options: TrafficOptions) {}

  /** Continues the retirements that an earlier server began, and follows new ones. */
  resume(): void {
    const { records } = this.options
    this.#isRunning = true
    records.listeners.add(({ kind, name }) => kind === 'model' && this.#scheduleTearDowns(name))
    for (const { name } of records.all('model')) this.#scheduleTearDowns(name)
  }

  stop(): void {
    this.#isRunning = false
    for (const cancel of this.#tearDowns.values()) cancel()
  }

  /** Throws if the model is neither loaded nor on record. */
  describe(model: string) {
    const versions = this.standings(model)
    if (versions.length === 0) this.options.registry.get(model, undefined)
    const { weights, stickyHeader, retire } = this.#trafficOf(model)
    return { model, weights: Object.fromEntries(weights), stickyHeader, retire, versions }
  }

  standings(model: string): VersionStanding[] {
    const { battles, registry } = this.options
    const { retired } = this.#trafficOf(model)
    const routes = registry.routesOf(model)
    const loaded = [...(routes?.versions.keys() ?? [])]
    const ratings = standingsOf(battles.winsOf(model))
    const percents = new Map(routes && percentsOf(routes.weights, routes.defaultVersion))
    const versions = new Set([...loaded, ...ratings.keys(), ...retired.map((it) => it.version)])
    return [...versions].map((version) => {
      const percent = percents.get(version)
      const retirement = retired.find((it) => it.version === version)
      return {
        version,
        status: !loaded.includes(version) ? 'torndown' : percent ? 'deployed' : 'inactive',
        percent: rounded(percent ?? 0, 2),
        ...(ratings.get(version) ?? unrated),
        retired: retirement && { at: new Date(retirement.at), reason: retirement.reason },
      }
    })
  }

  async update(model: string, update: TrafficUpdate): Promise<void> {
    const { records, registrar, management } = this.options
    const named = modelNamed(model)
    if (update.retire) management.requireModelApi()
    for (const [version] of update.weights ?? []) await registrar.requireWarm(named, version)
    await records.edit(named, (record) => {
      registrar.requireOwn(named)
      for (const [version] of [[undefined], ...(update.weights ?? [])]) findListed(record, version)
      return withTraffic(record, update)
    })
  }

  /** Resolves with the reason, if the battle does not count. */
  async addFeedback({ model, winner, loser }: Feedback): Promise<string | undefined> {
    const { responses, battles, registry, records, clock } = this.options
    const [wins, { retired }] = [battles.winsOf(model), this.#trafficOf(model)]
    for (const { version } of [winner, loser]) {
      // Feedback may come after a version has gone.
      const isOnRecord =
        wins.some((it) => it.includes(version)) || retired.some((it) => it.version === version)
      if (!isOnRecord) registry.get(model, version)
    }
    if (winner.version === loser.version) return 'Both responses are from one version.'
    const [winnerId, loserId] = await responses.identify(model, [winner, loser])
    if (winnerId === undefined || loserId === undefined) {
      const { id, version } = winnerId === undefined ? winner : loser
      return `Version ${version} has no recent response with the x-request-id ${id}.`
    }
    const reason = await battles.add({
      model,
      winner: { ...winner, id: winnerId },
      loser: { ...loser, id: loserId },
    })
    const judged = (traffic = noTraffic): Traffic =>
      applyRule(traffic, battles.winsOf(model), [winner.version, loser.version], clock.epoch())
    const traffic = this.#trafficOf(model)
    // If this fails, the next battle comes to the same verdict.
    if (judged(traffic) !== traffic)
      await records
        .edit(modelNamed(model), (it) => ({ ...it, traffic: judged(it.traffic) }))
        .catch(() => {})
    return reason
  }

  #trafficOf(model: string): Traffic {
    return this.options.records.get(modelNamed(model)).traffic ?? noTraffic
  }

  #scheduleTearDowns(model: string, minWaitMs = 0): void {
    const { clock, loggerFor } = this.options
    for (const { version, reason, tearDownAt } of this.#trafficOf(model).retired) {
      const key = JSON.stringify([model, version, tearDownAt])
      if (tearDownAt === undefined || this.#tearDowns.has(key) || !this.#isRunning) continue
      const logger = loggerFor(modelNamed(model), version)
      if (minWaitMs === 0) logger.info(`Retired, so it gets no more traffic. ${reason}`)
      const tearDown = async (): Promise<void> => {
        await this.#tearDown(model, version, tearDownAt).catch((error: unknown) =>
          logger.warn(`Cannot tear it down: ${explain(error)}`),
        )
        this.#tearDowns.delete(key)
        this.#scheduleTearDowns(model, tearDownRetryMs)
      }
      const waitMs = Math.max(minWaitMs, tearDownAt - clock.epoch())
      this.#tearDowns.set(key, clock.after(waitMs, tearDown))
    }
  }

  #tearDown(model: string, version: string, at: number): Promise<void> {
    const { records, management } = this.options
    return records.edit(modelNamed(model), (record) => {
      const { traffic = noTraffic, defaultVersion = '' } = record
      // It may have been given a weight meanwhile.
      if (!traffic.retired.some((it) => it.version === version && it.tearDownAt === at))
        return record
      const [[successor] = [version]] = percentsOf(traffic.weights, defaultVersion).toSorted(
        (one, other) => other[1] - one[1],
      )
      if (successor === version || listedVersions(record).length === 1) {
        const retired = traffic.retired.map((it) =>
          it.version === version ? { ...it, tearDownAt: undefined } : it,
        )
        return { ...record, traffic: { ...traffic, retired } }
      }
      const switched =
        defaultVersion === version ? { ...record, defaultVersion: successor } : record
      management.requireRemovable(switched, [version])
      return withoutVersions(switched, [version])
    })
  }
}
