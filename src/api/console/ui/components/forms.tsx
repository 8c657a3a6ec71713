// Input fields, and a form that runs a call and shows how it went.

import type { ComponentChildren } from 'preact'
import { useState } from 'preact/hooks'
import { type ApiError, type KeyName, keyPattern, toApiError } from '../api.js'
import { ErrorNotice } from './layout.js'

interface FieldProps {
  readonly value: string
  onChange(value: string): void
}

type Labelled = FieldProps & { readonly label: string }

export function NumberField({ label, value, step, onChange }: Labelled & { step?: 'any' }) {
  return (
    <label>
      <span>{label}</span>
      <input
        type="number"
        required
        min={0}
        step={step}
        value={value}
        onInput={(event) => onChange(event.currentTarget.value)}
      />
    </label>
  )
}

/** `none` names the choice whose value is empty. */
export function ChoiceField(props: Labelled & { none: string; choices: readonly string[] }) {
  const { label, value, none, choices, onChange } = props
  return (
    <label class="choice">
      <span>{label}</span>
      <select value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        <option value="">{none}</option>
        {choices.map((choice) => (
          <option key={choice} value={choice}>
            {choice}
          </option>
        ))}
      </select>
    </label>
  )
}

export function KeyField({ name, value, onChange }: FieldProps & { name: KeyName }) {
  return (
    <label class="grows">
      <span>{name === 'management' ? 'Management key' : 'Inference key'}</span>
      <input
        type="password"
        required
        autocomplete="off"
        pattern={keyPattern}
        title="ASCII characters, with no spaces"
        value={value}
        onInput={(event) => onChange(event.currentTarget.value)}
      />
    </label>
  )
}

interface ActionState {
  readonly isBusy?: boolean
  readonly report?: string
  readonly error?: ApiError
}

export interface Action extends ActionState {
  /** `work` resolves with what to tell the operator. It is dropped while another is in progress. */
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
  readonly verb: string
  readonly children: ComponentChildren
  work(): Promise<string>
}

export function ActionForm({ verb, work, children }: ActionFormProps) {
  const action = useAction()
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
