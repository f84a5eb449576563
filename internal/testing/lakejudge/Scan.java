import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.StaticTableOperations;
import org.apache.iceberg.Table;
import org.apache.iceberg.aws.s3.S3FileIO;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.hadoop.HadoopFileIO;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ByteBuffers;

/** Prints the rows of Iceberg tables as Iceberg's own library reads them: Scan PROPERTIES METADATA... */
public class Scan {
  private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS");
  private static final DateTimeFormatter TIMESTAMP = DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSS[X]");

  public static void main(String[] args) throws IOException {
    ObjectMapper json = new ObjectMapper();
    Map<String, String> properties = json.readValue(args[0], new TypeReference<>() {});
    properties.putIfAbsent("s3.path-style-access", "true");
    try (OutputStream out = new BufferedOutputStream(System.out)) {
      for (int i = 1; i < args.length; i++) {
        FileIO io = args[i].startsWith("s3") ? new S3FileIO() : new HadoopFileIO(new Configuration());
        io.initialize(properties);
        Table table = new BaseTable(new StaticTableOperations(args[i], io), args[i]);
        try (CloseableIterable<Record> records = IcebergGenerics.read(table).project(table.schema()).build()) {
          for (Record record : records) {
            Map<String, Object> row = new HashMap<>();
            for (Types.NestedField column : table.schema().columns()) {
              row.put(column.name(), text(record.getField(column.name())));
            }
            out.write(json.writeValueAsBytes(Map.of("table", i - 1, "row", row)));
          }
        }
      }
    }
    System.exit(0); // its pools would linger
  }

  private static Object text(Object value) {
    if (value instanceof Float || value instanceof Double) {
      return List.of(Double.toString(((Number) value).doubleValue()));
    } else if (value instanceof BigDecimal decimal) {
      return decimal.toPlainString();
    } else if (value instanceof ByteBuffer bytes) {
      return HexFormat.of().formatHex(ByteBuffers.toByteArray(bytes));
    } else if (value instanceof LocalTime time) {
      return TIME.format(time);
    } else if (value instanceof LocalDateTime time) {
      return TIMESTAMP.format(time);
    } else if (value instanceof OffsetDateTime time) {
      return TIMESTAMP.format(time);
    }
    return value == null ? null : value.toString();
  }
}
