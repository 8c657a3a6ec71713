import type { Failure } from '../../base/core/errors.js'
import type { Health } from '../../serving/inference-service.js'

export const noModelName: Failure = {
  code: 'BAD_REQUEST',
  message: 'Parameter model_name is required.',
}

export function describeHealth(health: Health): object {
  return health.isHealthy ? { status: 'Healthy' } : { status: 'Unhealthy', detail: health.cause }
}
