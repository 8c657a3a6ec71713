import { unlessAborted } from '../core/clock.js'
import type { SettingsChange } from '../core/model-settings.js'
import type { HeldVersion, Registry } from '../registry/registry.js'
import type { ModelIntake, ModelOrder } from '../service/model-intake.js'
import type { Deployment } from './record.js'

/** The version that a deployment tries. Until it is published, no caller can reach it. */
export class Contender {
  #held: HeldVersion | undefined

  constructor(
    private readonly deployment: Deployment,
    private readonly intake: ModelIntake,
    private readonly registry: Registry,
    private readonly signal: AbortSignal,
  ) {}

  /** For the stored archive. */
  get order() {
    const { name, version, archive } = this.deployment
    const deployed = { version, sha256: archive?.sha256 }
    return { url: archive?.url ?? '', name, deployed, registration: {}, startsWorkers: true }
  }

  /** The stored archive, warm and with its settings. It is loaded again after a restart. */
  async loaded(): Promise<HeldVersion> {
    return this.#held ?? this.#load(this.order, this.deployment.change)
  }

  /** Loads the archive or a folder for a while, in a process, so that a crash costs only that. */
  async inProcess<Result>(
    folder: string | undefined,
    work: (held: HeldVersion) => Promise<Result>,
  ): Promise<Result> {
    const { order } = this
    const place = folder && { url: folder, deployed: { version: order.deployed.version } }
    const saved = { isolation: 'process', minWorkers: 1, maxWorkers: 1 } as const
    await this.unload()
    try {
      return await work(await this.#load({ ...order, ...place, saved }, undefined))
    } finally {
      await this.unload()
    }
  }

  /** Does nothing once it is published. */
  async unload(): Promise<void> {
    const held = this.#held
    this.#held = undefined
    await held?.unload()
  }

  async #load(order: ModelOrder, change: SettingsChange | undefined): Promise<HeldVersion> {
    const candidate = await this.intake({ ...order, signal: this.signal })
    try {
      const held = this.registry.hold(candidate)
      this.#held = held
      await unlessAborted(held.loaded, this.signal)
      if (change !== undefined) await held.lease.servable.update(change)
      return held
    } catch (error) {
      await (this.#held === undefined ? candidate.discard() : this.unload())
      throw error
    }
  }
}
