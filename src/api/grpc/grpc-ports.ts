import { isLoopback } from '../../base/config/address.js'
import type { ServerConfig } from '../../base/config/server-config.js'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { AccessLog } from '../../base/core/metrics.js'
import type { RequestMemory } from '../../base/core/request-memory.js'
import type { ManagementService } from '../../control/management-service.js'
import type { InferenceService } from '../../serving/inference-service.js'
import type { Access, PortKeyName } from '../access/access.js'
import type { Certificate } from '../access/certificate.js'
import { sequenceScope } from '../access/sequence-scope.js'
import { uploadLimitMs } from '../http/client-error.js'
import { keyGate, openGate, refusingIdempotencyKeys } from '../http/gate.js'
import { RefusalPacer } from '../http/refusal-pacer.js'
import { OpenInferenceCalls, type OpenInferenceOptions } from '../open-inference/calls.js'
import { openInferenceServices, probePaths } from '../open-inference/grpc-services.js'
import { inferenceService, pingPath } from './inference.js'
import { GrpcListener } from './listener.js'
import { managementService } from './management.js'
import type { GatedMethod, Service } from './service.js'

export interface GrpcPortsOptions extends OpenInferenceOptions {
  readonly config: ServerConfig
  readonly logger: Logger
  readonly access: Access | undefined
  readonly certificate: Certificate | undefined
  readonly memory: { readonly requests: RequestMemory }
  readonly inference: InferenceService
  readonly management: ManagementService
  readonly metrics: OpenInferenceOptions['metrics'] & { readonly accessLog: AccessLog | undefined }
}

/** Each is `HOST:PORT`. It is undefined with `enable_grpc_api=false`, or if its default port was taken. */
export interface GrpcUrls {
  readonly grpcInference: string | undefined
  readonly grpcManagement: string | undefined
}

interface Api {
  readonly name: PortKeyName
  readonly host: string
  readonly port: number
  readonly services: readonly Service[]
}

/** The only methods that need no key. */
const openPaths = [pingPath, ...probePaths]

/** The two gRPC APIs on their ports. With the same address, they share a listener. */
export class GrpcPorts {
  readonly listeners: { readonly listener: GrpcListener; readonly apis: [Api, ...Api[]] }[]

  constructor(private readonly options: GrpcPortsOptions) {
    const { config, logger, certificate, metrics } = options
    this.listeners = (config.enable_grpc_api ? apisByPort(options) : []).map((apis) => {
      const [{ name, host, port }] = apis
      const listener = new GrpcListener({
        host,
        port,
        tls: config.enable_grpc_ssl ? certificate?.current : undefined,
        methods: apis.flatMap((api) => gatedMethods(api, options)),
        memory: options.memory.requests,
        maxRequestBytes: config.max_request_size,
        maxAgeMs: config[`grpc_${name}_max_connection_age_ms`],
        maxAgeGraceMs: config[`grpc_${name}_max_connection_age_grace_ms`],
        idleMs: Math.ceil(Math.min(config.client_idle_timeout * 1000, uploadLimitMs)),
        refusals: new RefusalPacer(),
        logger,
        sequenceHeaders: [
          config.ts_header_key_sequence_id,
          config.ts_header_key_sequence_start,
        ].map((name) => name.toLowerCase()),
        scopeSequence: sequenceScope(options.access, config.ts_header_key_sequence_id),
        logsAccess: config.access_log,
        accessLog: metrics.accessLog,
      })
      return { listener, apis }
    })
  }

  async listen(): Promise<GrpcUrls> {
    const urls: Partial<Record<PortKeyName, string>> = {}
    for (const { listener, apis } of this.listeners) {
      try {
        const port = await listener.listen()
        for (const { name, host } of apis) urls[name] = formatTarget(host, port)
      } catch (error) {
        for (const api of apis) this.#doWithout(api, error)
      }
    }
    return { grpcInference: urls.inference, grpcManagement: urls.management }
  }

  /** Throws if the operator chose the address. Most never use gRPC, and should not be stopped by it. */
  #doWithout({ name, host, port }: Api, error: unknown): void {
    const { config, logger } = this.options
    const [addressKey, portKey] = [`grpc_${name}_address`, `grpc_${name}_port`]
    const problem = `Cannot listen on ${formatTarget(host, port)} for gRPC ${name}`
    const detail =
      systemCodeOf(error) === 'EADDRINUSE'
        ? `Another program is using it. Choose another port, with --set ${portKey}=PORT.`
        : `${messageOf(error)}. Check ${portKey} and ${addressKey}, which is a host with no port.`
    const isChosen = config.entries.some(
      ({ key, origin }) => (key === addressKey || key === portKey) && origin !== 'default',
    )
    if (isChosen) throw new ServeError('INVALID_CONFIG', problem, detail)
    logger.warn(`${problem}, so that API is off. ${detail}`)
  }
}

function apisByPort(options: GrpcPortsOptions): [Api, ...Api[]][] {
  const { config, access, inference, management } = options
  const addressOf = (name: PortKeyName): Omit<Api, 'services'> => ({
    name,
    host: config[`grpc_${name}_address`].replace(/^\[(.*)\]$/, '$1'),
    port: config[`grpc_${name}_port`],
  })
  const [here, there] = [addressOf('inference'), addressOf('management')]
  const isShared = here.host === there.host && here.port === there.port && here.port !== 0
  const isPublic = access === undefined && !isShared && !isLoopback(here)
  const services = [
    inferenceService(inference, config.ts_header_key_sequence_id),
    ...openInferenceServices({ calls: new OpenInferenceCalls(options), inference, isPublic }),
  ]
  const one = { ...here, services }
  const other = { ...there, services: [managementService(management)] }
  return isShared ? [[one, other]] : [[one], [other]]
}

/** Unlike HTTP, it needs no gate while tokens are off: a web page cannot make a gRPC call. */
function gatedMethods(api: Api, { access }: GrpcPortsOptions): GatedMethod[] {
  return api.services.flatMap(({ name, messages, methods }) =>
    Object.entries(methods).map(([methodName, method]) => {
      const path = `/${name}/${methodName}`
      const key = method.key ?? api.name
      const admit = access === undefined ? openGate : keyGate(access, key)
      const gate = openPaths.includes(path) ? openGate : refusingIdempotencyKeys(admit)
      return { ...method, path, messages, gate, mayBeCutShort: key === 'management' }
    }),
  )
}

function formatTarget(host: string, port: number): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`
}
