import { ServeError } from '../core/errors.js'
import type { TraceSettings } from '../core/telemetry.js'
import { oneOf, readValue, type ValueType } from './values.js'

const protocols = oneOf(['http/protobuf', 'http/json'])

const samplers = oneOf(
  ['always_on', 'always_off', 'traceidratio'].flatMap((name) => [name, `parentbased_${name}`]),
)

const ratio: ValueType<number> = {
  expected: 'a number from 0 to 1',
  parse: (raw) => (Number(raw) >= 0 && Number(raw) <= 1 ? Number(raw) : undefined),
}

/** From `otlp_endpoint` and OpenTelemetry's own variables. Undefined while traces are off. */
export function traceSettings(
  endpoint: string | undefined,
  env: NodeJS.ProcessEnv,
): TraceSettings | undefined {
  const read = <Value>(type: ValueType<Value>, ...names: string[]): Value | undefined => {
    const name = names.find((it) => env[it]?.trim())
    return name === undefined
      ? undefined
      : readValue(type, String(env[name]).trim(), name, 'The environment')
  }
  const isOff = /^true$/i.test(env.OTEL_SDK_DISABLED ?? '') || env.OTEL_TRACES_EXPORTER === 'none'
  const base = (endpoint ?? env.OTEL_EXPORTER_OTLP_ENDPOINT)
    ?.trim()
    .replace(/(\/v1\/traces)?\/*$/, '')
  const url =
    (!endpoint && env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT?.trim()) || (base && `${base}/v1/traces`)
  if (isOff || !url) return undefined
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
    const advice =
      "Give otlp_endpoint or OTEL_EXPORTER_OTLP_ENDPOINT the collector's HTTP port, as in http://localhost:4318."
    throw new ServeError('INVALID_CONFIG', 'The address for traces is no http(s) URL', advice)
  }
  const protocol = read(
    protocols,
    'OTEL_EXPORTER_OTLP_TRACES_PROTOCOL',
    'OTEL_EXPORTER_OTLP_PROTOCOL',
  )
  const sampler = read(samplers, 'OTEL_TRACES_SAMPLER') ?? 'parentbased_always_on'
  const share = sampler.endsWith('ratio') ? read(ratio, 'OTEL_TRACES_SAMPLER_ARG') : undefined
  return {
    url,
    isJson: protocol === 'http/json',
    sampledShare: sampler.endsWith('off') ? 0 : (share ?? 1),
    followsCaller: sampler.startsWith('parentbased'),
  }
}
