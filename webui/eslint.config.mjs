// Names and types are left to tsc.
const MISTAKES = [
  "array-callback-return",
  "consistent-return",
  "eqeqeq",
  "no-cond-assign",
  "no-constant-condition",
  "no-dupe-keys",
  "no-duplicate-case",
  "no-duplicate-imports",
  "no-empty",
  "no-eval",
  "no-fallthrough",
  "no-implied-eval",
  "no-new-func",
  "no-self-assign",
  "no-shadow",
  "no-unreachable",
  "no-unsafe-optional-chaining",
  "no-unused-private-class-members",
  "no-unused-vars",
  "no-useless-escape",
  "no-var",
  "prefer-const",
  "use-isnan",
];
const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc", "setHTMLUnsafe"];

export default [
  {
    rules: {
      ...Object.fromEntries(MISTAKES.map((name) => [name, "error"])),
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Text must not become markup." })),
      ],
    },
  },
];
