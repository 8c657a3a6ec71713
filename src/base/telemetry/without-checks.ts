import type { ModelObserver } from '../core/metrics.js'

/** Keeps a deployment's own calls out of a model's figures, and the batches that hold nothing else. */
export function withoutChecks(observer: ModelObserver): ModelObserver {
  let liveUnderWay = 0
  let isChecking = false
  return {
    ...observer,
    requestArrived(request) {
      if (!request.isCheck) liveUnderWay += 1
      isChecking = liveUnderWay === 0
      if (!request.isCheck) observer.requestArrived(request)
    },
    requestEnded(request, outcome, timing) {
      isChecking = liveUnderWay === 0
      if (request.isCheck) return
      liveUnderWay -= 1
      observer.requestEnded(request, outcome, timing)
    },
    batchEnded(size, roundTripMs, timing) {
      if (!isChecking) observer.batchEnded(size, roundTripMs, timing)
    },
    handlerMeasured(sample) {
      if (!isChecking || sample.type === 'gauge') observer.handlerMeasured(sample)
    },
    observeTokens() {
      const tokens = observer.observeTokens()
      return {
        tokensHandled: (prompt, generated) => isChecking || tokens.tokensHandled(prompt, generated),
        firstToken: (ms) => isChecking || tokens.firstToken(ms),
        generationEnded: (rate) => isChecking || tokens.generationEnded(rate),
        cacheChanged: (use) => tokens.cacheChanged(use),
      }
    },
  }
}
