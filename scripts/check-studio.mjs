// Runs TypeScript's checker over Studio, with the types of an OpenAPI document. scripts/check-studio calls it.
import { readFileSync, writeFileSync } from "node:fs";
import { relative, resolve } from "node:path";
import openapiTypes, { astToString } from "openapi-typescript";
import ts from "typescript";

const STUDIO = resolve(import.meta.dirname, "../app/perdure/api/studio/static");
const [documentPath, ...folders] = process.argv.slice(2);

const text = readFileSync(documentPath, "utf8");
const typesPath = resolve(`${documentPath}.d.ts`);
const generated = await openapiTypes(JSON.parse(text), { defaultNonNullable: false, emptyObjectsUnknown: true });
writeFileSync(typesPath, astToString(generated));

const { options, fileNames } = ts.parseJsonConfigFileContent(
  {
    compilerOptions: {
      checkJs: true,
      noEmit: true,
      strict: true,
      noImplicitAny: false,
      strictNullChecks: false,
      useUnknownInCatchVariables: false,
      skipDefaultLibCheck: true,
      target: "esnext",
      module: "preserve",
      lib: ["esnext", "dom", "dom.iterable", "dom.asynciterable"],
      types: [],
      paths: { "#openapi": [typesPath] },
    },
  },
  ts.sys,
  STUDIO,
);
const program = ts.createProgram(fileNames, options);
const checker = program.getTypeChecker();

/** Only the API's fields have names like `run_id`. If one is read from an untyped value, no change to it would be seen. */
function untypedReads(file) {
  const found = [];
  const check = (owner, name) => {
    if (!/^[a-z]+(_[a-z]+)+$/.test(name.text ?? "") || !(checker.getTypeAtLocation(owner).flags & ts.TypeFlags.Any)) return;
    const messageText = `'${name.text}' is read from an untyped value. Give it a type, such as Api["Run"].`;
    found.push({ file, start: name.getStart(), length: name.getWidth(), messageText, category: 1, code: 0 });
  };
  const visit = (node) => {
    if (ts.isPropertyAccessExpression(node)) check(node.expression, node.name);
    if (ts.isBindingElement(node) && ts.isObjectBindingPattern(node.parent)) check(node.parent, node.propertyName ?? node.name);
    ts.forEachChild(node, visit);
  };
  visit(file);
  return found;
}

function isWanted(name) {
  const folder = relative(STUDIO, name).split("/")[0];
  return !folders.length || folders.includes(folder);
}

const files = fileNames.filter(isWanted).map((name) => program.getSourceFile(name));
const problems = [
  ...program.getOptionsDiagnostics(),
  ...files.flatMap((file) => [
    ...program.getSyntacticDiagnostics(file),
    ...program.getSemanticDiagnostics(file),
    ...untypedReads(file),
  ]),
];
const host = { getCanonicalFileName: (name) => name, getCurrentDirectory: () => process.cwd(), getNewLine: () => "\n" };
process.stdout.write(ts.formatDiagnostics(problems, host));
console.log(`Studio: ${files.length} files checked, ${problems.length} problems.`);
process.exitCode = problems.length ? 1 : 0;
