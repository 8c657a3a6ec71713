import { messageOf } from '../../base/core/errors.js'
import type { InferenceRequest } from '../../base/core/inference.js'
import type { BatchTiming, ReportOutcome, StepOrder, StepResult } from '../../base/core/worker.js'
import { packBatch } from '../../runtime/wire/batch.js'
import type { LoadReport } from '../../runtime/wire/messages.js'
import type { ResultOf, TaskName, TaskOf, ToWorker } from '../../runtime/wire/tasks.js'
import { Worker, type WorkerOptions } from './worker.js'

/** A worker that runs JavaScript, in a thread or a process. */
export abstract class TaskWorker extends Worker<WorkerOptions, ToWorker> {
  load(): Promise<LoadReport> {
    return this.#call('load', { spec: this.options.spec })
  }

  async run(
    requests: readonly InferenceRequest[],
    report: ReportOutcome,
    onProgress?: () => void,
  ): Promise<BatchTiming> {
    this.report = report
    this.onProgress = onProgress
    try {
      const task = { batch: packBatch(requests), limits: this.options.runLimits() }
      const result = await this.#call('run', task)
      for (const [index, outcome] of result.outcomes) report(index, outcome)
      return result
    } finally {
      this.report = undefined
      this.onProgress = undefined
    }
  }

  step({ joining, ...order }: StepOrder): Promise<StepResult> {
    const batch = packBatch(joining.map(([, request]) => request))
    const keys = joining.map(([key]) => key)
    return this.#call('step', { ...order, batch, keys, limits: this.options.runLimits() })
  }

  override async stop(): Promise<void> {
    if (this.ended === undefined) {
      await this.#call('dispose', undefined).catch((error: unknown) =>
        this.options.logger.warn(`The handler's dispose() failed: ${messageOf(error)}`),
      )
    }
    await this.abandon()
  }

  #call<Name extends TaskName>(name: Name, task: TaskOf<Name>): Promise<ResultOf<Name>> {
    return this.ask({ kind: name, task } as ToWorker)
  }
}
