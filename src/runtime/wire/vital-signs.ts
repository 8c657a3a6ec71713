import type { LossKind } from '../../base/core/errors.js'

/**
 * A pipe beside the message channel, which works while the worker's main thread is blocked. The
 * worker ends itself when it closes, and sends a `VitalSign` as JSON on each line.
 */
export const lifelineDescriptor = 4

export type VitalSign =
  | { readonly residentBytes: number }
  | { readonly lastWords: string; readonly kind: LossKind; readonly quote?: string }
  /** It got SIGTERM or SIGINT. */
  | { readonly dismissed: true }
