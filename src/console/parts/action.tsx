import type { ComponentChildren } from 'preact'
import { useState } from 'preact/hooks'
import { type ApiError, toApiError } from '../api/client.js'
import { ErrorNotice } from './notices.js'

interface ActionState {
  readonly isBusy?: boolean
  readonly report?: string
  readonly error?: ApiError
}

export interface Action extends ActionState {
  /** `work` resolves with what to tell the operator. It is dropped while another is under way. */
  run(work: () => Promise<string>): Promise<void>
}

export function useAction(): Action {
  const [state, setState] = useState<ActionState>({})
  async function run(work: () => Promise<string>): Promise<void> {
    if (state.isBusy) return
    setState({ isBusy: true })
    try {
      setState({ report: await work() })
    } catch (error) {
      setState({ error: toApiError(error) })
    }
  }
  return { ...state, run }
}

export function Outcome({ action: { isBusy, report, error } }: { action: Action }) {
  return (
    <>
      <p class="report" role="status">
        {isBusy ? 'Working…' : report}
      </p>
      <ErrorNotice error={error} />
    </>
  )
}

interface ActionFormProps {
  readonly action: Action
  readonly verb: string
  readonly children: ComponentChildren
  work(): Promise<string>
}

export function ActionForm({ action, verb, work, children }: ActionFormProps) {
  function submit(event: Event): void {
    event.preventDefault()
    void action.run(work)
  }
  return (
    <form onSubmit={submit}>
      <div class="fields">
        {children}
        {/* A disabled button would lose the focus. */}
        <button type="submit" class="primary" aria-disabled={action.isBusy}>
          {verb}
        </button>
      </div>
      <Outcome action={action} />
    </form>
  )
}
