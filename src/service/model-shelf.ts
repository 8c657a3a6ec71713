import type { Cancel } from '../core/clock.js'
import { ServeError } from '../core/errors.js'
import type { CandidatePlan } from '../core/servable.js'
import type { Catalog } from './catalog.js'
import type { ManagementService } from './management-service.js'
import type { ModelIntake } from './model-intake.js'

/** Loads models for a caller that has more than fit, and unloads some when it is told to. */
export class ModelShelf {
  constructor(
    private readonly intake: ModelIntake,
    private readonly catalog: Catalog,
    private readonly management: ManagementService,
    private readonly memory: { reserveModel(name: string, plan: CandidatePlan): Cancel },
    private readonly isAllowed: (path: string) => boolean,
  ) {}

  /** As if the operator had named it at start, so no snapshot keeps it. */
  async load(order: { readonly url: string; readonly name: string }): Promise<void> {
    if (!this.isAllowed(order.url)) {
      const message = `Given URL ${order.url} does not match any allowed URL(s)`
      throw new ServeError(
        'MODEL_NOT_FOUND',
        message,
        'Add a file:// pattern for it to allowed_urls.',
      )
    }
    if (this.catalog.has(order.name))
      throw new ServeError('CONFLICT', `Model ${order.name} is already loaded`)
    const candidate = await this.intake(order)
    let release: Cancel
    try {
      release = this.memory.reserveModel(order.name, candidate.plan)
    } catch (error) {
      await candidate.discard()
      throw error
    }
    try {
      await (await this.management.admitOrDiscard(candidate, 'removed')).ready
    } finally {
      release()
    }
  }
}
