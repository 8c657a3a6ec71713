// This file loads OpenTelemetry, so it is imported only if traces are on.
import {
  defaultTextMapGetter,
  defaultTextMapSetter,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api'
import {
  CompositePropagator,
  ExportResultCode,
  millisToHrTime,
  W3CTraceContextPropagator,
} from '@opentelemetry/core'
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from '@opentelemetry/resources'
import {
  BatchSpanProcessor,
  ParentBasedSampler,
  type SpanExporter,
  TraceIdRatioBasedSampler,
  TracerProvider,
} from '@opentelemetry/sdk-trace'
import { type Clock, within } from '../core/clock.js'
import { messageOf, systemCodeOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { Attributes, Tracer, TraceSettings } from '../core/tracing.js'

interface Tracing extends Tracer {
  /** Sends the spans that are left, unless the collector is slow to take them. */
  close(): Promise<void>
}

const exporters = {
  'http/protobuf': () => import('@opentelemetry/exporter-trace-otlp-proto'),
  'http/json': () => import('@opentelemetry/exporter-trace-otlp-http'),
  grpc: () => import('@opentelemetry/exporter-trace-otlp-grpc'),
}

const closingLimitMs = 3000
const maxDriftMs = 50

export async function openTracing(
  settings: TraceSettings,
  clock: Clock,
  logger: Logger,
): Promise<Tracing> {
  const { origin } = new URL(settings.url)
  const exporter = withErrorLog(await openExporter(settings), origin, logger)
  const byShare = new TraceIdRatioBasedSampler(settings.sampledShare)
  const provider = new TracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ 'service.name': 'ortserve' }))
      .merge(detectResources({ detectors: [envDetector] })),
    sampler: settings.followsClient ? new ParentBasedSampler({ root: byShare }) : byShare,
    spanLimits: settings.spanLimits,
    spanProcessors: [new BatchSpanProcessor({ exporter, ...settings.batching })],
  })
  const tracer = provider.getTracer('ortserve')
  const propagators = settings.propagates ? [new W3CTraceContextPropagator()] : []
  const propagator = new CompositePropagator({ propagators })
  let offsetMs = 0
  // One offset for all spans, so that each child lies within its parent to the microsecond.
  const now = (): number => {
    if (Math.abs(clock.epoch() - clock.now() - offsetMs) > maxDriftMs)
      offsetMs = clock.epoch() - clock.now()
    return clock.now() + offsetMs
  }
  logger.info(`Traces go to ${origin}.`)

  return {
    start(name, parent, attributes, isEntry) {
      const startedAt = now()
      const kind = isEntry ? SpanKind.SERVER : SpanKind.INTERNAL
      const span = tracer.startSpan(
        name,
        { kind, startTime: millisToHrTime(startedAt), attributes: prefixed(attributes) },
        propagator.extract(ROOT_CONTEXT, parent, defaultTextMapGetter),
      )
      const context = trace.setSpan(ROOT_CONTEXT, span)
      const headers = { ...parent }
      propagator.inject(context, headers, defaultTextMapSetter)
      let endedAt: number | undefined
      return {
        headers,
        addPast(child, startedAgo, endedAgo, own = {}) {
          if (!span.isRecording()) return
          endedAt ??= now()
          const timeAt = (ago: number) => millisToHrTime(Math.max(startedAt, (endedAt ?? 0) - ago))
          tracer
            .startSpan(child, { startTime: timeAt(startedAgo), attributes: prefixed(own) }, context)
            .end(timeAt(endedAgo))
        },
        end(failure, last = {}) {
          span.setAttributes(prefixed(last))
          if (failure !== undefined) {
            span.setStatus({ code: SpanStatusCode.ERROR, message: failure.message })
            span.setAttribute('error.type', failure.code)
          }
          span.end(millisToHrTime(endedAt ?? now()))
        },
      }
    },
    close: () =>
      within(clock, closingLimitMs, provider.shutdown(), () => new Error('It is too slow.')).catch(
        (error: unknown) =>
          logger.warn(`The last traces did not reach ${origin}: ${causeOf(error)}`),
      ),
  }
}

async function openExporter(settings: TraceSettings): Promise<SpanExporter> {
  const { OTLPTraceExporter } = await exporters[settings.protocol]()
  type Options = NonNullable<ConstructorParameters<typeof OTLPTraceExporter>[0]>
  // It has no option against reading them, and one wrong header would fail every export.
  const hidden = Object.entries(process.env).filter(([it]) => settings.hiddenVariables.includes(it))
  for (const [name] of hidden) delete process.env[name]
  try {
    return new OTLPTraceExporter({
      url: settings.url,
      // The enum's package is not among our dependencies.
      compression: (settings.isGzipped ? 'gzip' : 'none') as Options['compression'],
      timeoutMillis: settings.timeoutMs,
    })
  } finally {
    Object.assign(process.env, Object.fromEntries(hidden))
  }
}

function prefixed(attributes: Attributes): Attributes {
  return Object.fromEntries(
    Object.entries(attributes).map(([key, value]) => [`ortserve.${key}`, value]),
  )
}

/** The library would drop them in silence. Each outage is logged once. */
function withErrorLog(exporter: SpanExporter, origin: string, logger: Logger): SpanExporter {
  let isFailing = false
  return {
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        const hasFailed = result.code !== ExportResultCode.SUCCESS
        if (hasFailed && !isFailing) {
          logger.warn(
            `Traces are being dropped, because ${origin} does not take them: ${causeOf(result.error)}. It must be a collector's OTLP port: usually 4318 for HTTP, and 4317 with OTEL_EXPORTER_OTLP_PROTOCOL=grpc.`,
          )
        }
        isFailing = hasFailed
        done(result)
      }),
    shutdown: () => exporter.shutdown(),
  }
}

function causeOf(error: unknown): string {
  return messageOf(error) || String(systemCodeOf(error))
}
