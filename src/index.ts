import { startApp } from './app.js'
import { loadServerConfig } from './base/config/server-config.js'

export type {
  Declaration,
  Handler,
  HandlerContext,
  HandlerRequest,
  NodeFunction,
  Session,
  TensorResult,
} from './base/core/handler.js'
export type { Logger } from './base/core/logger.js'
export type {
  Tensor,
  TensorInput,
  TensorInputs,
  TensorMetadata,
  Tensors,
  TensorType,
} from './base/core/tensor.js'

export interface ServerOptions {
  /** Model sources, each as `SOURCE` or `NAME=SOURCE`. */
  readonly models?: readonly string[]
  /** A `config.properties` file. None is read unless it is named here. */
  readonly configFile?: string
  /** Keys of `config.properties`. They outrank the file. */
  readonly settings?: Readonly<Record<string, string | number | boolean>>
}

export interface Server {
  readonly inferenceUrl: string
  readonly managementUrl: string
  /** Undefined with `enable_metrics_api: false`. */
  readonly metricsUrl: string | undefined
  /** `HOST:PORT`. Undefined with `enable_grpc_api: false`, or if the default port was taken. */
  readonly grpcInference: string | undefined
  readonly grpcManagement: string | undefined
  /**
   * Finishes the requests that were accepted, and frees everything. Wait for it before calling
   * `process.exit()`, which aborts the process if a model is in the middle of a run.
   */
  close(): Promise<void>
}

/** Starts a server in this process, as `ortserve serve` does. Resolves once its models are warm. */
export async function startServer(options: ServerOptions = {}): Promise<Server> {
  const { models = [], configFile, settings = {} } = options
  const config = await loadServerConfig({
    file: configFile,
    flags: Object.entries(settings).map(([key, value]) => ({
      key,
      value: String(value),
      origin: 'settings',
    })),
    env: process.env,
    useVariables: false,
    models,
    isQuickStart: models.length > 0,
  })
  const { urls, close, threadsReturned } = await startApp(config, {})
  return {
    inferenceUrl: urls.inference,
    managementUrl: urls.management,
    metricsUrl: urls.metrics,
    grpcInference: urls.grpcInference,
    grpcManagement: urls.grpcManagement,
    close: () => close().then(threadsReturned),
  }
}
