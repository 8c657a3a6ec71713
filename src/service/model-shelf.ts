import { ServeError } from '../core/errors.js'
import type { Catalog } from './catalog.js'
import type { ManagementService } from './management-service.js'
import type { ModelIntake } from './model-intake.js'

/** For a worker itself, and for the requests of the models that are loaded. */
const spareBytes = 256 * 2 ** 20

/** Loads models for a caller that has more than fit, and unloads some when it is told to. */
export class ModelShelf {
  /** For the loads that are under way. */
  #promisedBytes = 0

  constructor(
    private readonly intake: ModelIntake,
    private readonly catalog: Catalog,
    private readonly management: ManagementService,
    private readonly freeMemory: () => number,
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
    const { bytesPerWorker, settings } = candidate.plan
    const bytes =
      bytesPerWorker * ('minWorkers' in settings.workers ? settings.workers.minWorkers : 1)
    const free = this.freeMemory() - this.#promisedBytes - spareBytes
    if (bytes > free) {
      await candidate.discard()
      const [needed, left] = [bytes, Math.max(0, free)].map((it) => Math.ceil(it / 2 ** 20))
      const detail = `It needs about ${needed} MiB, and ${left} are free. Unload other models.`
      throw new ServeError('OUT_OF_MEMORY', `There is no room for model ${order.name}`, detail)
    }
    this.#promisedBytes += bytes
    try {
      await (await this.management.admitOrDiscard(candidate, 'removed')).ready
    } finally {
      this.#promisedBytes -= bytes
    }
  }
}
