// Reads `otlp_endpoint` and OpenTelemetry's environment variables.
import { ServeError } from '../core/errors.js'
import type { TraceSettings } from '../core/tracing.js'
import { flag, fraction, oneOf, type ValueType, valueType, wholeNumber } from '../core/values.js'
import { isHttpUrl } from '../formats/paths.js'

const samplers = oneOf(
  ...['always_on', 'always_off', 'traceidratio'].flatMap((name) => [name, `parentbased_${name}`]),
)
const count = wholeNumber(0, 2 ** 31 - 1)
const positive = wholeNumber(1, 2 ** 31 - 1)

/** OpenTelemetry's library reads these variables too, so quotes are not stripped. */
function verbatim(expected: string, accepts: (text: string) => boolean): ValueType<string> {
  return valueType(expected, (raw) => (accepts(`${raw}`) ? `${raw}` : undefined))
}

const httpUrl = verbatim('an http(s) URL, such as http://localhost:4318', isHttpUrl)
const pairs = verbatim('a list of percent-encoded KEY=VALUE pairs', (it) =>
  /^(\s*[^\s,=]+\s*=([^,%]|%[\da-f]{2})*(,|$))+$/i.test(it),
)
/** What both HTTP and gRPC can carry. */
const headers = verbatim(pairs.expected, (it) =>
  /^(\s*[\w.-]+\s*=([ -$&-+\--~]|%(?!7f)[2-7][\da-f])*(,|$))+$/i.test(it),
)

/**
 * From `otlp_endpoint` and OpenTelemetry's own variables. Undefined while traces are off. As its
 * specification asks, a variable that is empty is unset, and a wrong one is logged and ignored.
 */
export function traceSettings(
  endpoint: string | undefined,
  env: NodeJS.ProcessEnv,
  warn: (message: string) => void,
): TraceSettings | undefined {
  function read<Value>(type: ValueType<Value>, name: string): Value | undefined {
    const raw = env[`OTEL_${name}`]?.trim()
    const value = raw ? type.parse(raw) : undefined
    // These may hold a secret.
    const isHidden = [httpUrl, pairs, headers].some((it) => it === type)
    const given = isHidden ? '' : `, not ${JSON.stringify(raw)}`
    if (raw && value === undefined)
      warn(`OTEL_${name} is ignored. It must be ${type.expected}${given}.`)
    return value
  }
  const readOtlp = <Value>(type: ValueType<Value>, name: string): Value | undefined =>
    read(type, `EXPORTER_OTLP_TRACES_${name}`) ?? read(type, `EXPORTER_OTLP_${name}`)
  /** Whether a list leaves `supported` on. If it names nothing that is known, the default does. */
  function isListed(name: string, supported: string): boolean {
    const items = (env[`OTEL_${name}`] ?? '').toLowerCase().match(/[^\s,]+/g) ?? ([] as string[])
    // Baggage reaches handlers as any other header does.
    const others = items.filter((it) => ![supported, 'none', 'baggage'].includes(it))
    if (others.length > 0)
      warn(`${others.join(', ')} in OTEL_${name} is ignored. Only ${supported} is supported.`)
    return items.includes(supported) || !items.includes('none')
  }

  if (read(flag, 'SDK_DISABLED')) return undefined
  if (endpoint && !isHttpUrl(endpoint.trim())) {
    const advice = "Give otlp_endpoint the collector's address, as in http://localhost:4318."
    throw new ServeError('INVALID_CONFIG', 'The address for traces is no http(s) URL', advice)
  }
  const whole = endpoint ? undefined : read(httpUrl, 'EXPORTER_OTLP_TRACES_ENDPOINT')
  const base = whole ?? (endpoint?.trim() || read(httpUrl, 'EXPORTER_OTLP_ENDPOINT'))
  if (base === undefined || !isListed('TRACES_EXPORTER', 'otlp')) return undefined

  // The library reads these itself, and says nothing of what it leaves out.
  const hiddenVariables = ['EXPORTER_OTLP_TRACES_HEADERS', 'EXPORTER_OTLP_HEADERS']
    .filter((name) => env[`OTEL_${name}`] && !read(headers, name))
    .map((name) => `OTEL_${name}`)
  read(pairs, 'RESOURCE_ATTRIBUTES')
  const protocol =
    readOtlp(oneOf('http/protobuf', 'http/json', 'grpc'), 'PROTOCOL') ?? 'http/protobuf'
  const sampler = read(samplers, 'TRACES_SAMPLER') ?? 'parentbased_always_on'
  const share = sampler.endsWith('ratio') ? read(fraction, 'TRACES_SAMPLER_ARG') : undefined
  const readLimit = (type: ValueType<number>, name: string): number | undefined =>
    read(type, `SPAN_ATTRIBUTE_${name}_LIMIT`) ?? read(type, `ATTRIBUTE_${name}_LIMIT`)
  return {
    url: whole ?? `${base.replace(/(\/v1\/traces)?\/*$/, '')}/v1/traces`,
    protocol,
    isGzipped: readOtlp(oneOf('gzip', 'none'), 'COMPRESSION') === 'gzip',
    timeoutMs: readOtlp(positive, 'TIMEOUT'),
    sampledShare: sampler.endsWith('off') ? 0 : (share ?? 1),
    followsClient: sampler.startsWith('parentbased'),
    propagates: isListed('PROPAGATORS', 'tracecontext'),
    hiddenVariables,
    batching: {
      scheduledDelayMillis: read(count, 'BSP_SCHEDULE_DELAY') ?? 1000,
      exportTimeoutMillis: read(positive, 'BSP_EXPORT_TIMEOUT'),
      maxQueueSize: read(positive, 'BSP_MAX_QUEUE_SIZE') ?? 16_384,
      maxExportBatchSize: read(positive, 'BSP_MAX_EXPORT_BATCH_SIZE'),
    },
    spanLimits: {
      attributeCountLimit: readLimit(count, 'COUNT'),
      attributeValueLengthLimit: readLimit(positive, 'VALUE_LENGTH'),
    },
  }
}
