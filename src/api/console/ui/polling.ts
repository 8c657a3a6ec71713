// Keeps what is on the page up to date.

import { useEffect, useRef, useState } from 'preact/hooks'
import { type ApiError, toApiError } from './api.js'

export const pollMs = 2000

export interface Polled<Value> {
  /** The latest good response, also while there is an error. */
  readonly value?: Value
  readonly error?: ApiError
}

const polls = new Set<() => Promise<void>>()

/** Resolves once all that is on the page has been read again. */
export async function refresh(): Promise<void> {
  await Promise.all([...polls].map((poll) => poll()))
}

document.addEventListener('visibilitychange', () => document.hidden || refresh())

/** Reads now, and again and again while the tab is in view. A new `subject` starts afresh. */
export function usePoll<Value>(read: () => Promise<Value>, subject = ''): Polled<Value> {
  const [polled, setPolled] = useState<Polled<Value>>({})
  const reader = useRef(read)
  reader.current = read
  useEffect(() => {
    let timer: number | undefined
    let latest = 0
    async function poll(): Promise<void> {
      clearTimeout(timer)
      latest += 1
      const turn = latest
      const outcome = await reader.current().then(
        (value) => ({ value, error: undefined }),
        (error: unknown) => ({ error: toApiError(error) }),
      )
      if (turn !== latest) return
      setPolled((earlier) => ({ ...earlier, ...outcome }))
      // Asking again with a rejected key would only fill the server's log.
      if (outcome.error?.code !== 'INVALID_KEY')
        timer = setTimeout(() => document.hidden || poll(), pollMs)
    }
    polls.add(poll)
    void poll()
    return () => {
      latest += 1
      clearTimeout(timer)
      polls.delete(poll)
      setPolled({})
    }
  }, [subject])
  return polled
}
