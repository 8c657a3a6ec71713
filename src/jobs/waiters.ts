import type { JobAnswer } from './job-store.js'

/** One caller's wait for a job. */
export interface Wait {
  /** Undefined if the wait ended without the answer. */
  readonly answer: Promise<JobAnswer | undefined>
  /** Safe to call twice, and needed even once the answer has come. */
  end(): void
}

type Waiter = (answer: JobAnswer | undefined) => void

/** The callers who wait for jobs to finish, by the job's id. */
export class Waiters {
  readonly #byJob = new Map<string, Set<Waiter>>()

  add(id: string): Wait {
    let waiter: Waiter = () => {}
    const answer = new Promise<JobAnswer | undefined>((resolve) => {
      waiter = resolve
    })
    const waiters = this.#byJob.get(id) ?? new Set()
    this.#byJob.set(id, waiters.add(waiter))
    const end = (): void => {
      waiter(undefined)
      if (waiters.delete(waiter) && waiters.size === 0) this.#byJob.delete(id)
    }
    return { answer, end }
  }

  tell(id: string, answer: JobAnswer | undefined): void {
    for (const waiter of this.#byJob.get(id) ?? []) waiter(answer)
  }

  dismissAll(): void {
    for (const id of this.#byJob.keys()) this.tell(id, undefined)
  }
}
