import { messageOf } from '../../base/core/errors.js'
import type { InferenceRequest } from '../../base/core/inference.js'
import type {
  BatchResult,
  OnProgress,
  ReportOutcome,
  StepInput,
  StepResult,
} from '../../base/core/worker.js'
import type { LoadReport, Task } from '../../runtime/wire/messages.js'
import { Worker, type WorkerOptions } from './worker.js'

/** A worker that runs JavaScript, wherever that is. */
export abstract class NodeWorker extends Worker<WorkerOptions, Task> {
  load(): Promise<LoadReport> {
    return this.call({ kind: 'load', spec: this.options.spec })
  }

  run(
    requests: readonly InferenceRequest[],
    report: ReportOutcome,
    onProgress?: OnProgress,
  ): Promise<BatchResult> {
    this.report = report
    this.onProgress = onProgress
    const { spec, runLimits } = this.options
    return this.call({ kind: 'run', instance: spec.instance, requests, limits: runLimits() })
  }

  step({ joining, ...order }: StepInput): Promise<StepResult> {
    const { spec, runLimits } = this.options
    const [keys, requests] = [joining.map(([key]) => key), joining.map(([, request]) => request)]
    const { instance } = spec
    return this.call({ kind: 'step', ...order, instance, requests, keys, limits: runLimits() })
  }

  override async stop(): Promise<void> {
    const { spec, logger } = this.options
    if (this.ended === undefined && this.needsDisposal) {
      await this.call({ kind: 'dispose', instance: spec.instance }).catch((error: unknown) =>
        logger.warn(`The handler's dispose() failed: ${messageOf(error)}`),
      )
    }
    await this.terminate()
  }

  protected get needsDisposal(): boolean {
    return true
  }
}
