// The Open Inference Protocol over HTTP. See docs/open-inference.md.

import { jsonLengthHeader, noSharedMemory } from '../../base/formats/open-inference/message.js'
import type { InferenceService } from '../../serving/inference-service.js'
import type { Predictor } from '../calls/predictor.js'
import { decompress } from '../http/body.js'
import { withErrorText } from '../http/error-body.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route, route } from '../http/route.js'
import { aboutOpenInference as about } from './about.js'
import { type OpenInferenceCalls, serverMetadata } from './calls.js'

export interface OpenInferenceRouteOptions {
  readonly calls: OpenInferenceCalls
  readonly inference: InferenceService
  readonly predict: Predictor
  readonly maxRequestBytes: number
  /** Its users' checks may look for TorchServe's name. */
  readonly posesAsTorchServe: boolean
}

/** As TorchServe gives it, misspelling included. */
const torchServeMetadata = {
  name: 'Torchserve',
  version: '0.12.0',
  extenstion: ['kserve', 'kubeflow'],
}

const sharedMemoryPaths = ['system', 'cuda'].flatMap((kind) =>
  [':call', 'region/:region/:call'].map((ending) => `/v2/${kind}sharedmemory/${ending}`),
)

function modelPaths(ending: string): string[] {
  return [`/v2/models/:model${ending}`, `/v2/models/:model/versions/:version${ending}`]
}

export function openInferenceRoutes(options: OpenInferenceRouteOptions): Route[] {
  const { calls, inference, predict, maxRequestBytes, posesAsTorchServe } = options
  const named = (it: Exchange) => [it.param('model'), it.param('version')] as const
  const reading = (paths: string[], told: Route['about'], read: (it: Exchange) => object): Route =>
    route(['GET', 'HEAD'], paths, told, (exchange) => exchange.sendJson(200, read(exchange)))

  function infer(exchange: Exchange, body: Buffer): void {
    const { target, callable } = calls.find(...named(exchange))
    const isPython = target.kind === 'model' && callable.first.handlerKind === 'python'
    // As in TorchServe, it is up to the handler, or its envelope, to know the protocol.
    const isPassedOn = isPython && exchange.raw.headers[jsonLengthHeader] === undefined
    if (isPassedOn) exchange.errorForm = undefined
    predict(exchange, target, body, {
      urlPath: '',
      protocol: isPassedOn ? undefined : 'open-inference',
    })
  }

  const probes = [
    route(methods, '/v2/health/live', about.live, (it) => it.sendJson(200, { live: true })),
    route(methods, '/v2/health/ready', about.ready, (exchange) => {
      const { isHealthy } = inference.health()
      exchange.sendJson(isHealthy ? 200 : 503, { ready: isHealthy })
    }),
  ]
  const others = [
    route(methods, modelPaths('/infer'), about.infer, (exchange) =>
      exchange.withBody((body) => {
        const encoding = exchange.raw.headers['content-encoding']
        if (encoding === undefined) return infer(exchange, body)
        return decompress(body, encoding, exchange.reservation, maxRequestBytes).then((plain) =>
          infer(exchange, plain),
        )
      }),
    ),
    route(methods, '/v2', about.server, (exchange) =>
      exchange.sendJson(200, { ...serverMetadata, ...(posesAsTorchServe && torchServeMetadata) }),
    ),
    route(['GET', 'HEAD'], modelPaths('/ready'), about.modelReady, (exchange) => {
      const { target, isReady } = calls.find(...named(exchange))
      exchange.sendJson(isReady ? 200 : 503, { name: target.name, ready: isReady })
    }),
    route(methods, sharedMemoryPaths, 'unlisted', () => {
      throw noSharedMemory()
    }),
    reading(modelPaths(''), about.metadata, (it) => calls.metadata(...named(it))),
    reading(modelPaths('/config'), about.config, (it) => calls.config(...named(it))),
    reading([...modelPaths('/stats'), '/v2/models/stats'], about.statistics, (it) =>
      calls.statistics(...named(it)),
    ),
  ]
  return [...probes, ...others.map((it) => ({ ...it, errorForm: withErrorText }))]
}
