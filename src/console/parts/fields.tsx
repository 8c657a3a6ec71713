import { type KeyName, keyPattern } from '../api/keys.js'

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
