import type { TokenObserver } from '../core/observer.js'
import type { CacheUse } from '../core/worker.js'
import { Distribution, secondsBounds } from './tallies.js'

const rateBounds = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500]

/** A generator's running totals. */
export class TokenTally implements TokenObserver {
  prompt = 0
  generated = 0
  cache: CacheUse = { held: 0, budget: 0 }
  readonly timeToFirst = new Distribution(secondsBounds)
  readonly rate = new Distribution(rateBounds)

  tokensHandled(prompt: number, generated: number): void {
    this.prompt += prompt
    this.generated += generated
  }

  firstToken(sinceArrivalMs: number): void {
    this.timeToFirst.observe(sinceArrivalMs / 1000)
  }

  generationEnded(tokensPerSecond: number): void {
    this.rate.observe(tokensPerSecond)
  }

  cacheChanged(use: CacheUse): void {
    this.cache = use
  }
}
