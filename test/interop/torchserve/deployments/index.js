// A deployment is a config, its archives and the calls to make. `../play.js` reads them.
import { bodyEnvelope, jsonEnvelope, kserveEnvelope, kserveV2Envelope } from './envelopes.js'
import { grpc } from './grpc.js'
import { handlers } from './handlers.js'
import { management } from './management.js'
import { detectedMetrics, metrics } from './metrics.js'
import { queues } from './queues.js'
import { requests } from './requests.js'
import { results } from './results.js'
import { sequences } from './sequences.js'
import { settings, snapshot } from './settings.js'
import { tokens } from './tokens.js'
import { workflows } from './workflows.js'

export const deployments = {
  requests,
  results,
  handlers,
  queues,
  sequences,
  'envelope-body': bodyEnvelope,
  'envelope-json': jsonEnvelope,
  'envelope-kserve': kserveEnvelope,
  'envelope-kservev2': kserveV2Envelope,
  management,
  settings,
  snapshot,
  tokens,
  workflows,
  metrics,
  'detected-metrics': detectedMetrics,
  grpc,
}
